"""Every error that a user can cause."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class Error(Exception):
    """The base of every error that a user can cause: a cause, and where there is one, a remedy."""

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message}\nhint: {self.hint}" if self.hint else self.message


class InvalidModelError(Error):
    """The file is no model, or breaks its format's rules."""


class UnsupportedError(Error):
    """The model is valid, but has no exact equivalent."""


class RuntimeFaultError(UnsupportedError):
    """The source's runtime computes the node otherwise than its format specifies."""


class ArgumentError(Error):
    """An input, option or destination does not suit the model."""


class ConversionWarning(UserWarning):
    """Something to know about a model that was written all the same."""


@contextmanager
def context(where: str) -> Iterator[None]:
    """Put `where` before the message of any error that passes through."""
    try:
        yield
    except Error as error:
        error.message = f"{where}: {error.message}"
        raise


def suggestion(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str:
    """The end of a message about a misspelt word."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word.lower(), by_lower_case, 1, cutoff)
    return f'; did you mean "{by_lower_case[close[0]]}"?' if close else ""
