"""Reads a target file: settings, the line "operators", and then a row for each operator."""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import webencodings

from nnferry.backends.back_end import BackEnd, Row, Support
from nnferry.backends.conditions import Condition, Mistake, number
from nnferry.backends.own_rules import SHIPPED_RULES
from nnferry.errors import ArgumentError, suggestion
from nnferry.exporters.description import attribute_names
from nnferry.formats.registry import FORMATS
from nnferry.ir import Op, ops

MARK = "nnferry-target"
VERSION = 1
_MAX_BYTES = 2**22
_FIRST_LINE = re.compile(rf'[\s,;|"]*{MARK}', re.IGNORECASE)
_SEPARATORS = "\t;|, "  # a comma may also be a decimal one
_CHOICES = {
    "reads": tuple(FORMATS),
    "unlisted": ("missing", "unknown", "native"),
    "fallback": ("cpu", "none"),
    "rules": tuple(SHIPPED_RULES),
}
_SETTINGS = ("name", "title", "source", "date", "tested", "engine", "opset", "levels", "note", *_CHOICES)
_CLASSES = {name: kind for name, kind in vars(ops).items() if isinstance(kind, type) and issubclass(kind, Op)}
_FAMILIES = {base for kind in _CLASSES.values() for base in kind.__bases__}
IR_OPERATORS = {name: kind for name, kind in _CLASSES.items() if kind not in _FAMILIES}


def read_target(path: Path, *, checks_names: bool = True) -> BackEnd:
    """Raises an Error that lists the mistakes, each with its line."""
    reader = _Reader(path.stem, checks_names)
    mistakes = []
    for line, cells in _rows(path):
        try:
            reader.take(cells)
        except Mistake as mistake:
            mistakes.append(f"{path}, line {line}: {mistake}")
            if reader.version is None:
                break
    if not mistakes and not reader.has_operators:
        mistakes.append(f'{path}: the line "operators" is missing')
    if mistakes:
        more = [f"and {len(mistakes) - 10} more"] if len(mistakes) > 10 else []
        raise ArgumentError("\n".join([*mistakes[:10], *more]), "`nnferry targets xnnpack` prints a file to start from")
    return reader.finish()


def _text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise ArgumentError(f"cannot read {path}: {error.strerror}") from error
    if len(data) > _MAX_BYTES:
        raise ArgumentError(f"{path} is too large to be a target file")
    # A byte order mark overrides UTF-8. Only titles and notes can have other letters than ASCII's.
    return str(webencodings.decode(data, webencodings.UTF8)[0])


def _rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    """The lines that say something, by number, from the mark on: a title or a spreadsheet's "sep=" may precede it."""
    numbered = enumerate(io.StringIO(_text(path), newline=None), 1)
    lines = list(itertools.dropwhile(lambda each: not _FIRST_LINE.match(each[1]), numbered))
    if not lines:
        raise ArgumentError(f'{path}, line 1: a target file starts with the cells "{MARK}" and "{VERSION}"')
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    delimiter = sniffer.sniff(re.sub(r'#.*|["\n]', "", lines[0][1]) + " ", _SEPARATORS).delimiter.replace(" ", "\t")
    for count, line in lines:
        if line.startswith("```"):
            continue
        if delimiter == "\t":  # an editor may turn tabs into spaces
            line = re.sub(r"  +", "\t", line)
        try:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        except csv.Error as error:
            raise ArgumentError(f"{path}, line {count}: {error}") from error
        cells = [" ".join(cell.split()) for cell in cells if cell.strip()]
        comment = next((index for index, cell in enumerate(cells) if cell.startswith("#")), len(cells))
        if cells[:comment]:
            yield count, cells[:comment]


class _Reader:
    def __init__(self, name: str, checks_names: bool) -> None:
        self.version: float | None = None
        self.has_operators = False
        self._name = name
        self._checks_names = checks_names
        self._settings: dict[str, Any] = {}
        self._notes: list[str] = []
        self._rows: dict[str, list[Row]] = {}
        self._common: list[Condition] = []

    def take(self, cells: list[str]) -> None:
        if self.has_operators:
            self._operator(cells[0], cells[1:])
            return
        key, _, value = " ".join(cells).partition(" ")
        key = key.lower().removesuffix(":")
        if self.version is None:
            self._start(key, value)
        elif key == "operators":
            self.has_operators = True
            self._check_rules()
        else:
            self._setting(key, value)

    def _start(self, key: str, value: str) -> None:
        if key != MARK or not value:
            raise Mistake(f'a target file starts with the cells "{MARK}" and "{VERSION}"')
        if number(value.replace(",", ".")) != VERSION:
            raise Mistake(f"this is version {value} of the format, and this nnferry reads version {VERSION}")
        self.version = VERSION

    def _setting(self, key: str, value: str) -> None:
        if key not in _SETTINGS:
            hint = suggestion(key, _SETTINGS) or '; operators follow the line "operators"'
            raise Mistake(f'there is no setting "{key}"{hint}')
        if not value or key in self._settings:
            raise Mistake(f'"{key}" is given twice' if value else f'"{key}" has no value')
        if key == "note":
            self._notes.append(value)
        elif key in _CHOICES:
            if value.lower() not in _CHOICES[key]:
                raise Mistake(f'"{key}" is one of {", ".join(_CHOICES[key])}, not "{value}"')
            self._settings[key] = value.lower()
        elif key == "opset":
            if not number(value).is_integer():
                raise Mistake(f'the opset "{value}" is not a whole number')
            self._settings[key] = int(number(value))
        elif key == "levels":
            pairs = [word.partition("=") for word in value.split()]
            self._settings[key] = tuple((name, number(same or name)) for name, _, same in pairs)
        else:
            self._settings[key] = value

    def _check_rules(self) -> None:
        name = self._settings.get("rules")
        if name is not None and (format := SHIPPED_RULES[name][0]) != self._settings.get("reads"):
            raise Mistake(f'the rules "{name}" are for a back end with the setting "reads {format}"')

    def _operator(self, name: str, cells: list[str]) -> None:
        if not re.fullmatch(r"[\w.:/()-]+|\*", name):
            raise Mistake(f'"{name}" is no name of an operator; are the cells parted as in the first line?')
        row, keys = Row(name), []
        for cell in cells:
            word, _, rest = cell.partition(" ")
            word = word.lower().removesuffix(":")
            if word == "is" and rest:
                keys += rest.split()
            elif word == "since":
                row = replace(row, since=self._level(number(rest)))
            elif word in ("missing", "unknown", "wrong"):
                row = replace(row, status=cast(Support, word), remark=rest or None)
            else:
                condition = Condition.parse(cell)
                self._level(condition.before)
                row = replace(row, conditions=(*row.conditions, condition))
        if name == "*":
            if keys or row.since is not None or row.status != "native":
                raise Mistake('the row "*" takes conditions only')
            self._common += row.conditions
            return
        reads = self._settings.get("reads")
        for key in keys or [f"{reads}:{name}" if reads else name]:
            self._check_key(key, row)
            self._rows.setdefault(key, []).append(row)

    def _level(self, level: float | None) -> float | None:
        if level is not None and level not in dict(self._settings.get("levels", ())).values():
            raise Mistake(f'{level:g} is not among the "levels"')
        return level

    def _check_key(self, key: str, row: Row) -> None:
        format, has_format, name = key.partition(":")
        if has_format:
            if format not in FORMATS or not name:
                raise Mistake(f'"{key}" is not like onnx:Conv, tflite:CONV_2D or openvino:Convolution')
            if self._checks_names:
                _check_format_name(format, name)
            return
        if "reads" in self._settings:
            raise Mistake(f'a back end that reads a format has that format\'s operators, not "is {key}"')
        if key not in IR_OPERATORS:
            hint = suggestion(key, IR_OPERATORS) or '; add a cell like "is Conv", or the setting "reads"'
            raise Mistake(f'nnferry has no operator "{key}"{hint}')
        known = attribute_names(IR_OPERATORS[key])
        for name in (c.fact.removeprefix("attr.") for c in row.conditions if c.fact.startswith("attr.")):
            if name not in known:
                raise Mistake(f'{key} has no attribute "{name}"{suggestion(name, known)}')

    def finish(self) -> BackEnd:
        def completed(row: Row) -> Row:
            """With the conditions of the row "*", unless the row has its own on the same fact."""
            own = {condition.fact.rpartition(".")[2] for condition in row.conditions if condition.before is None}
            own -= {"rank"}  # a limit on the rank holds whatever else is asked of it
            common = [condition for condition in self._common if condition.fact not in own]
            return replace(row, conditions=(*common, *row.conditions)) if row.status == "native" else row

        settings = self._settings
        name = settings.get("name", self._name)
        return BackEnd(
            name=name,
            title=settings.get("title", name),
            source=settings.get("source", ""),
            date=settings.get("date", ""),
            rows={key: [completed(row) for row in rows] for key, rows in self._rows.items()},
            reads=settings.get("reads"),
            unlisted=settings.get("unlisted", "missing"),
            falls_back=settings.get("fallback") == "cpu",
            opset=settings.get("opset"),
            levels=settings.get("levels", ()),
            notes=tuple(self._notes),
            rules=settings.get("rules"),
            engine=settings.get("engine"),
            tested=settings.get("tested"),
        )


def _check_format_name(format: str, name: str) -> None:
    """Catch a slip of the keyboard. A name that is like no known one may be newer than our libraries."""
    if "::" in name or format not in ("onnx", "tflite"):
        return
    if format == "onnx":
        import onnx

        known = {schema.name for schema in onnx.defs.get_all_schemas()} | {"SimplifiedLayerNormalization"}
    else:
        from nnferry.formats.tflite import schema

        known = {word for word in vars(schema("BuiltinOperator").BuiltinOperator) if word.isupper()}
    if name not in known and (hint := suggestion(name, known, cutoff=0.75)):
        raise Mistake(f'{format} has no operator "{name}"{hint}')
