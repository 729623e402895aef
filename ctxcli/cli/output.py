"""Where a command's output goes: data to stdout or a named file, everything else to stderr."""

import csv
import sys
from collections.abc import Iterable
from decimal import Decimal

from ctxcli.report.figures import printable, spreadsheet_cell

_MOST_KEPT = 50
warnings_given: list[str] = []  # by the running command, for its page


def tell(message: str) -> None:
    print(f"ctx: {printable(message)}", file=sys.stderr)


def warn(message: str) -> None:
    tell(f"warning: {message}")
    warnings_given.append(message)
    if len(warnings_given) > _MOST_KEPT:
        warnings_given[_MOST_KEPT:] = ["there were more warnings, which the terminal showed"]


def print_json(value: object) -> None:
    """One line of JSON, indented on a terminal."""
    from ctxcli.core.jsonio import dumps

    if sys.stdout.isatty():
        # JSON leaves C1 controls unescaped, and a terminal would act on them.
        text = dumps(value, indent=True).decode()
        print(text.translate({code: f"\\u{code:04x}" for code in range(0x7F, 0xA0)}))
    else:
        sys.stdout.buffer.write(dumps(value) + b"\n")


def print_csv(rows: Iterable[Iterable[object]]) -> None:
    csv.writer(sys.stdout, lineterminator="\n").writerows(map(_cell, row) for row in rows)


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    return f"{Decimal(repr(value)).normalize():f}" if isinstance(value, float) else spreadsheet_cell(value)
