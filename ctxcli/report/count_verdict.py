"""What a conversation's count comes to, in a few lines."""

from math import floor
from statistics import median

from rich.table import Table
from rich.text import Text

from ctxcli.counting.result import Count
from ctxcli.report.figures import counted, money, number, percent, seconds
from ctxcli.report.safe import excerpt, printable
from ctxcli.report.terminal import LABEL_WIDTH, labelled
from ctxcli.report.wording import split_line, tokens_line

_MOST_LARGE = 3
SHARE_NAMES = {"tool": "tool results", "overhead": "tool definitions and framing", "hidden": "not in the log"}


def verdict(count: Count, width: int) -> Table:
    rows: dict[str, str | Text] = {
        "Tokens": tokens_line(count.totals, sum(turn.resent for turn in count.turns)) if count.turns else "",
        "Cost": _cost(count) if count.turns else "",
        "Spent on": split_line(count.totals.cost),
        "Latency": _latency(count),
        "Context": _context(count),
        "By role": _roles(count),
        "Largest": _largest(count, width - LABEL_WIDTH),
        "Window": _window(count),
        "Restarts": _restarts(count),
        "Basis": _basis(count),
    }
    return labelled(rows)


def _cost(count: Count) -> str:
    cost, billed = count.totals.cost_usd, count.billed_usd
    if cost is None:
        if known := count.totals.priced_usd:
            return f"{money(known)}, not counting the turns with no known price"
        return "unknown: give the model's prices with --input-price and --output-price"
    line = f"{'about ' if count.totals.estimated else ''}{money(cost)}"
    if len(count.turns) > 1:
        line += f", or {money(cost / len(count.turns))} a turn"
    return line if billed is None else f"{line}; the log says {money(billed)} was billed"


def _latency(count: Count) -> str:
    waits = {turn.number: turn.latency for turn in count.turns if turn.latency is not None}
    if len(waits) < 2:
        return ""
    slowest = max(waits, key=waits.__getitem__)
    return f"median {seconds(median(waits.values()))}, slowest {seconds(waits[slowest])} at turn {slowest}"


def _context(count: Count) -> str:
    line = f"{'' if count.exact else 'about '}{number(count.context_tokens)} tokens if sent now"
    if count.shares.hidden:
        line += f", plus {number(count.shares.hidden)} billed that the log does not show"
    elif not count.turns and (cost := count.model.cost(count.usage_now)) is not None:
        line += f", at {money(cost)} for the input"
    return line


def _roles(count: Count) -> str:
    total = sum(count.shares)
    shares = sorted(count.shares._asdict().items(), key=lambda share: -share[1])
    return ", ".join(
        f"{SHARE_NAMES.get(role, role)} {number(tokens)} ({percent(tokens, total)})"
        for role, tokens in shares
        if tokens > 0 and (role != "overhead" or tokens > max(10, total / 200))
    )


def _largest(count: Count, width: int) -> Text:
    largest = count.largest[:_MOST_LARGE]
    by_line = len({large.line for large in largest}) == len(largest) and count.messages > 1
    places = [f"line {one.line}" if by_line and one.line else f"message {one.number}" for one in largest]
    sizes = [number(large.tokens) for large in largest]
    lines = []
    for large, size, place in zip(largest, sizes, places, strict=True):
        line = Text(f"{size:>{len(sizes[0])}} {excerpt(large.label, 30)}, {place}: ")
        line.append(excerpt(large.start, 100), "dim")
        line.truncate(width, overflow="ellipsis")
        lines.append(line)
    return Text("\n").join(lines)


def _window(count: Count) -> str | Text:
    limit, now = count.model.max_input, sum(count.shares)
    if not limit:
        return "unknown: give it with --window"
    name = f"the {number(limit)}-token {'window' if limit == count.model.window else 'input limit'}"
    if over := [turn.number for turn in count.turns if turn.usage.input_tokens > limit]:
        others = f"; {len(over):,} of {len(count.turns):,} turns did not fit" if len(over) > 1 else ""
        return Text(f"overflowed {name} at turn {over[0]:,}{others}", "red")
    if now > limit:
        return Text(f"the next request will overflow {name} by {number(now - limit)}", "red")
    used = f"{percent(now, limit)} of {name}"
    start = max((index for index, turn in enumerate(count.turns) if turn.restarted), default=0)
    sent = [turn.usage.input_tokens for turn in count.turns[start:]]
    if len(sent) < 2 or sent[-1] <= sent[0]:
        return used
    rate = (sent[-1] - sent[0]) / (len(sent) - 1)
    turn = count.turns[-1].number + floor((limit - sent[-1]) / rate) + 1
    return f"{used}; growing {number(rate)} a turn, it will overflow at turn {turn:,}"


def _restarts(count: Count) -> str:
    turns = [str(turn.number) for turn in count.turns if turn.restarted]
    if not turns:
        return ""
    listed = ", ".join(turns[:8]) + (f" and {len(turns) - 8:,} more" if len(turns) > 8 else "")
    return f"compacted or rewound before turn{'s' if len(turns) > 1 else ''} {listed} (marked *)"


def _basis(count: Count) -> str:
    recorded = sum(turn.recorded for turn in count.turns)
    how = "counted exactly" if count.exact else "estimated"
    if count.scale != 1:
        how += f", and scaled by {count.scale:.2f} to match the recorded usage"
    if not recorded:
        parts = [how]
    elif recorded == len(count.turns):
        parts = ["turns as recorded in the log", f"context {how}"]
    else:
        parts = [f"{counted(recorded, 'turn')} as recorded in the log", f"the rest {how}"]
    if recorded < len(count.turns):
        parts.append("prompt cache simulated (--cache off leaves it out)" if count.caching else "no prompt cache")
    if len(models := dict.fromkeys(turn.model for turn in count.turns)) > 1:
        parts.append(f"each turn priced on its own model ({printable(', '.join(models))})")
    return "; ".join(parts)
