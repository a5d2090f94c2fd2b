"""Tables and paragraphs that fit the terminal's width. A cell is never markup, and never breaks its row."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from rich import box
from rich.cells import cell_len
from rich.console import Console, RenderableType
from rich.segment import Segment
from rich.table import Column, Table
from rich.text import Text

from nnferry.render.text import printable

_NUMBERS = ("#", "Nodes")
_GAP = 2


def plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def print_hanging(console: Console, marker: str, text: Text) -> None:
    """A paragraph whose further lines are indented to the end of `marker`."""
    for index, line in enumerate(text.wrap(console, max(console.width - len(marker), 1))):
        line.rstrip()
        console.print(Text.assemble(" " * len(marker) if index else marker, line), soft_wrap=True)


def print_table(console: Console, headings: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> None:
    """The widest columns wrap first."""
    cells = [[plain(cell) if isinstance(cell, str) else cell for cell in row] for row in [headings, *rows]]
    widths = [max(cell_len(cell.plain) for cell in column) for column in zip(*cells)]
    for _ in range(sum(widths) + _GAP * (len(widths) - 1) - console.width):
        widest = widths.index(max(widths))
        widths[widest] = max(widths[widest] - 1, 1)
    columns = [
        Column(name, width=width, overflow="fold", justify="right" if name.plain in _NUMBERS else "left")
        for name, width in zip(cells[0], widths)
    ]
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, _GAP - 1, 0, 0))
    for row in cells[1:]:
        table.add_row(*row)
    _print_trimmed(console, table)
    console.print()


def _print_trimmed(console: Console, renderable: RenderableType) -> None:
    for segments in console.render_lines(renderable, pad=False):
        line = Text.assemble(*((segment.text, segment.style or "") for segment in Segment.simplify(segments)))
        line.rstrip()
        console.print(line, soft_wrap=True)
