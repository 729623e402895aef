"""The phrases that several reports share: a conversation's name, and sums of tokens and money."""

import re
from collections.abc import Mapping, Sequence

from ctxcli.core.transcript import Heading
from ctxcli.core.zones import local_day
from ctxcli.counting.groups import Spend
from ctxcli.counting.result import Totals
from ctxcli.pricing.rates import Cost
from ctxcli.report.figures import counted, decimals, excerpt, money, number, percent, tail

COST_PARTS = ("new input", "cache read", "cache write", "output", "other")  # in the order of `Cost`


def name_parts(heading: Heading) -> tuple[str, str, str]:
    """A conversation's title, or else its id; the last folder of its project; and its date. These two can be empty."""
    folder = re.split(r"[/\\]", (heading.project or "").rstrip("/\\"))[-1]
    title = excerpt(heading.title or "", 60) or tail(heading.id, 60)
    return title, excerpt(folder, 30), str(local_day(heading.started) or "")


def name_of(heading: Heading) -> str:
    return " · ".join(filter(None, name_parts(heading)))


def some(names: Sequence[str], most: int = 3) -> str:
    """The first few names, and how many more there are."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def tokens_line(totals: Totals, resent: int = 0) -> str:
    parts = [(resent, "resent history"), (totals.cached_tokens, "cached")]
    shares = ", ".join(f"{percent(part, totals.input_tokens)} {name}" for part, name in parts if part)
    sent = f"{'about ' if totals.estimated else ''}{number(totals.input_tokens)} sent"
    return f"{sent}{f' ({shares})' if shares else ''}, {number(totals.output_tokens)} output"


def split_line(cost: Cost) -> str:
    parts = ((name, dollars) for name, dollars in zip(COST_PARTS, cost, strict=True) if dollars)
    places = decimals(cost.total)
    return ", ".join(f"{name} {money(dollars, places)} ({percent(dollars, cost.total)})" for name, dollars in parts)


def hedge(totals: Totals | Spend) -> str:
    """The word to put before a sum that is not the whole, exact bill."""
    return "at least " if totals.unpriced or totals.incomplete else "about " if totals.estimated else ""


def cost_line(totals: Totals) -> str:
    priced = totals.conversations - totals.unpriced
    if not (priced or totals.priced_usd):
        return "unknown"
    if not totals.turns:
        return "none so far, as no request has a billed reply"
    line = f"{hedge(totals)}{money(totals.priced_usd)}"
    if totals.assumed:
        line += " on an assumed model" if totals.assumed == totals.conversations else ", partly on an assumed model"
    if totals.unpriced:
        return f"{line}, not counting requests with no known price in {counted(totals.unpriced, 'conversation')}"
    return f"{line}, or {money(totals.priced_usd / priced)} a conversation" if priced > 1 else line


def total_line(totals: Totals, models: Mapping[str, bool]) -> str:
    """`models` says of each name whether it was assumed."""
    on = some([excerpt(name, 80) + " (assumed)" * assumed for name, assumed in models.items()]) or "no model"
    return f"{counted(totals.conversations, 'conversation')} on {on}: {tokens_line(totals)}; cost {cost_line(totals)}"
