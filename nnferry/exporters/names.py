"""The names in a file, which must differ."""

from __future__ import annotations


class Names:
    """Hands out each name once. One that comes again gets a number."""

    def __init__(self) -> None:
        self._clashes: dict[str, int] = {}

    def claim(self, preferred: str) -> str:
        name = preferred
        while name in self._clashes:
            self._clashes[preferred] += 1
            name = f"{preferred}_{self._clashes[preferred]}"
        self._clashes[name] = 0
        return name

    def claim_if_free(self, name: str) -> list[str]:
        return [] if name in self._clashes else [self.claim(name)]
