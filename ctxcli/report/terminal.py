"""The console and the table style that all reports share."""

from rich import box
from rich.console import Console
from rich.table import Table

_WIDTH_IN_A_PIPE = 120


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # rich would exit 1, which means "the answer is no"


def console(stderr: bool = False) -> Console:
    """A console that reads no markup. Text from a log still goes through `safe.printable` first."""
    made = _Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not made.is_terminal:
        made.width = _WIDTH_IN_A_PIPE
    return made


def table(*headings: str) -> Table:
    """A heading that starts with ">" makes a right-aligned column of figures."""
    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in headings:
        figures = heading.startswith(">")
        made.add_column(heading.lstrip(">"), justify="right" if figures else "left", overflow="fold", no_wrap=figures)
    return made
