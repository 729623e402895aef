"""The console, tables and line chart that all reports share."""

from collections.abc import Callable, Mapping, Sequence
from itertools import cycle

from rich import box
from rich.console import Console, ConsoleOptions, ConsoleRenderable, RenderHook, RenderResult
from rich.segment import Segment
from rich.table import Table
from rich.text import Text

from ctxcli.report.figures import printable, short

LABEL_WIDTH = 10
_WIDTH_IN_A_PIPE = 120
_MARKS = (("•", "cyan"), ("x", "magenta"), ("o", "green"), ("+", "yellow"), ("#", "blue"))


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


def line_chart(
    series: Mapping[str, Sequence[float]],
    width: int,
    height: int = 9,
    title: str = "",
    limit: float | None = None,
    limit_name: str = "limit",
    label: Callable[[float], str] = short,
) -> Text:
    """Values by turn, from zero up. Each series has a mark of its own, so it reads without colour.

    A limit far above them all is left out, as it would flatten them.
    """
    import plotext

    highest, turns = max(max(values) for values in series.values()), max(map(len, series.values()))
    limit = limit if limit and limit <= 2 * highest else None
    top = max(highest, limit or 0) or 1
    plotext.terminal.limit(False, False)
    figure = plotext.figure.clear().theme("colorless").plot_size(width, height + 3)
    figure.ruler("y").lim(0, top).ticks([0, top / 2, top], [label(0), label(top / 2), label(top)])
    figure.ruler("x").lim(1, turns).ticks([1, turns], ["turn 1", f"{turns:,}"])
    legend = []
    if limit:
        figure.line(limit, pixel="red", style="dotted")
        legend.append(Text(f"┈ {limit_name} {label(limit)}", "red"))
    for (name, values), (mark, colour) in zip(series.items(), cycle(_MARKS)):
        marker = plotext.marker(mark if len(series) > 1 else "hd", colour)
        figure.draw(figure.signal(list(values), marker=marker).lines())
        if len(series) > 1:
            legend.append(Text(f"{mark} {printable(name)}", colour))
    heading = Text.assemble((title, "bold"), "\n" if len(series) > 1 else "   ", Text("   ").join(legend))
    return Text("\n").join([heading, Text.from_ansi(figure.build().string().rstrip("\n"))])
