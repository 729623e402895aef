"""`ctx show`."""

import sys
from dataclasses import replace
from functools import partial
from typing import Annotated

import typer

from ctxcli.cli.command import Paths, command
from ctxcli.cli.output import warn
from ctxcli.cli.reading import source_of
from ctxcli.report.figures import printable
from ctxcli.settings import InputSettings


@command
def show(
    ref: Annotated[str, typer.Argument(metavar="REF", help="The eight hex digits after ref: in a marker.")],
    paths: Paths = None,
    *,
    inputs: InputSettings,
) -> None:
    """Print the original of a masked or cut tool result.

    Give it the log as it was before trimming. The exit status is 1 if nothing in it has this reference.

    \b
    Examples:
      ctx show 3fa9c2d1 run.jsonl
      ctx show 3fa9c2d1 --app claude-code | less
    """
    from ctxcli.core.markers import not_found, parse_reference

    digits = parse_reference(ref)
    original = original_in(paths, inputs, digits)
    if original is None:
        raise not_found(digits)
    if sys.stdout.isatty():
        print(printable(original.replace("\r\n", "\n")))
    else:
        sys.stdout.buffer.write(original.encode(errors="replace"))


def original_in(paths: list[str] | None, inputs: InputSettings, digits: str) -> str | None:
    """The first text in these logs that has the reference."""
    from ctxcli.core.markers import find_original
    from ctxcli.input.batch import each

    found = each(partial(find_original, digits), replace(source_of(inputs, paths, join=False), longest_only=True), warn)
    return next((text for text in found if text is not None), None)
