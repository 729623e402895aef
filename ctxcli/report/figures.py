"""Numbers, money and a log's own text, as every report writes them. That text stays text wherever it is shown."""

import re
from math import floor, log10

from ctxcli.core.currency import shown_currency

# Control characters other than newline and tab, marks that reorder text, and lone surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def number(value: float) -> str:
    return f"{round(value):,}"


def signed(value: float) -> str:
    return f"{round(value):+,}"


def short(value: float) -> str:
    """Three significant digits, for an axis or a narrow column: 950, 12.5k, 1.05M."""
    rounded = float(f"{value:.3g}")
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if abs(rounded) >= size:
            return f"{rounded / size:g}{suffix}"
    return f"{rounded:g}"


def decimals(dollars: float) -> int:
    """The places that show this sum to three significant digits in the report's currency, and at least two."""
    amount = dollars * shown_currency().per_dollar
    return 2 if amount <= 0 else min(8, max(2, 2 - floor(log10(float(f"{amount:.3g}")))))


def money(dollars: float | None, places: int | None = None) -> str:
    """The sum in the report's currency. Give a column's cells the same `places`, so that their points line up."""
    if dollars is None:
        return "unknown"
    return shown_currency().written(dollars, decimals(abs(dollars)) if places is None else places)


def price(dollars: float | None) -> str:
    """Money with no zeros past the cents, for a rate or an axis: $2.50, $0.075."""
    if dollars is None:
        return "-"
    whole, _, fraction = money(dollars, decimals(dollars) + 1).partition(".")
    return f"{whole}.{fraction.rstrip('0'):0<2}"


def percent(part: float, whole: float) -> str:
    """Never 0% for something, nor 100% for anything but all."""
    if not whole:
        return "-"
    share = 100 * part / whole
    if 0 < share < 0.1:
        return "<0.1%"
    if 0 < share < 9.95:
        return f"{share:.1f}%"
    return f"{min(share, 99) if share < 100 else share:.0f}%"


def seconds(duration: float) -> str:
    return f"{duration:.1f}s" if duration < 100 else f"{duration:,.0f}s"


def counted(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def printable(text: str) -> str:
    """The text with anything a terminal would act on spelled out."""
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def excerpt(text: str, length: int = 60) -> str:
    """The start of the text, on one line."""
    line = " ".join(text[: length * 8].split())
    return printable(line if len(line) <= length else line[: length - 1] + "…")


def tail(name: str, length: int) -> str:
    """The end of an id or a path, which is where they tend to differ."""
    name = excerpt(name, 1000)
    return name if len(name) <= length else "…" + name[1 - length :]


def spreadsheet_cell(value: object) -> object:
    """A CSV cell that a spreadsheet will not run as a formula."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
