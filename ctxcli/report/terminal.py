"""The console and the table style that all reports share."""

from collections.abc import Mapping

from rich import box
from rich.console import Console, ConsoleOptions, ConsoleRenderable, RenderHook, RenderResult
from rich.segment import Segment
from rich.table import Table
from rich.text import Text

LABEL_WIDTH = 10
_WIDTH_IN_A_PIPE = 120


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # rich would exit 1, which means "the answer is no"


class _Unpadded:
    def __init__(self, inner: ConsoleRenderable) -> None:
        self._inner = inner

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        text = "".join(segment.text for segment in console.render(self._inner, options))
        *lines, unfinished = text.split("\n")
        yield Segment("".join(line.rstrip(" ") + "\n" for line in lines) + unfinished)


class _NoPadding(RenderHook):
    """Rich fills every line of a table with spaces, which would end up in files and diffs."""

    def process_renderables(self, renderables: list[ConsoleRenderable]) -> list[ConsoleRenderable]:
        return [_Unpadded(renderable) for renderable in renderables]


def console(stderr: bool = False) -> Console:
    """A console that reads no markup. Text from a log still goes through `safe.printable` first."""
    made = _Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not made.is_terminal:
        made.width = _WIDTH_IN_A_PIPE
        made.push_render_hook(_NoPadding())
    return made


def table(*headings: str) -> Table:
    """A heading that starts with ">" makes a right-aligned column of figures."""
    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in headings:
        figures = heading.startswith(">")
        made.add_column(heading.lstrip(">"), justify="right" if figures else "left", overflow="fold", no_wrap=figures)
    return made


def labelled(rows: Mapping[str, str | Text]) -> Table:
    grid = Table.grid()
    grid.add_column(width=LABEL_WIDTH, style="bold")
    grid.add_column(overflow="fold")
    for label, content in rows.items():
        if content:
            grid.add_row(label, content)
    return grid
