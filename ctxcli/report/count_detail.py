"""What `ctx count` says of one conversation, in a few labelled lines."""

from itertools import pairwise
from math import floor
from pathlib import PureWindowsPath
from statistics import median

from ctxcli.counting.result import Count, Jump, Large
from ctxcli.report.figures import counted, money, number, percent, seconds, signed
from ctxcli.report.safe import excerpt, printable
from ctxcli.report.wording import cost_line, some, split_line, tokens_line

SHARE_NAMES = {"tool": "tool results", "overhead": "tool definitions and framing", "hidden": "not in the log"}
_MOST_JUMPS = 5


def facts_of(count: Count) -> dict[str, str]:
    """Text by label. A line that does not apply is empty."""
    restarts = [f"{turn.number:,}" for turn in count.turns if turn.restarted]
    missed = [f"{turn:,}" for turn in cache_misses(count)]
    jumps = sorted(sorted(count.jumps, key=lambda jump: -jump.tokens)[:_MOST_JUMPS])
    return {
        "Tokens": tokens_line(count.totals, sum(turn.resent for turn in count.turns)) if count.turns else "",
        "Cost": _cost(count) if count.turns else "",
        "Spent on": split_line(count.totals.cost),
        "Latency": _latency(count),
        "Context": _context(count),
        "By role": _roles(count),
        "Window": _window(count),
        "Restarts": f"compacted or rewound before turn {some(restarts, 8)}" if restarts else "",
        "Cache": f"missed at turn {some(missed, 8)}; ctx audit says why" if missed else "",
        "Basis": _basis(count),
        "Jumps": "\n".join(f"{signed(jump.tokens)} at turn {jump.turn:,}: {cause_of(jump)}" for jump in jumps),
    }


def cause_of(jump: Jump) -> str:
    """The messages that made a request much larger than the one before."""
    if jump.largest is None:
        return "mostly text that is in no logged message, such as tools or the application's own instructions"
    source = source_of(jump.largest) if jump.alike == 1 else counted(jump.alike, excerpt(jump.largest.label, 40))
    return f"{source}, about {number(jump.explained)} tokens"


def source_of(large: Large) -> str:
    """A message's role or tool, with what the call asked for: the start of a text, or the last part of a path."""
    asked = large.argument if " " in large.argument else PureWindowsPath(large.argument).name  # it takes either slash
    return excerpt(large.label, 40) + (f" ({excerpt(asked, 40)})" if asked else "")


def cache_misses(count: Count) -> dict[int, str]:
    """The turns that paid in full for most of a history that the cache had held, each with a few words."""
    misses = {}
    for before, turn in pairwise(count.turns):
        if before.usage.plain_input < before.usage.input_tokens and turn.usage.cache_read < turn.resent / 2:
            minutes = round((turn.at - before.at) / 60) if turn.at and before.at else 0
            misses[turn.number] = "the cache was missed" + f", after {counted(minutes, 'minute')}" * (minutes > 1)
    return misses


def _cost(count: Count) -> str:
    cost, billed, line = count.totals.cost_usd, count.billed_usd, cost_line(count.totals)
    if cost is not None and len(count.turns) > 1:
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


def _window(count: Count) -> str:
    limit, now = count.model.max_input, sum(count.shares)
    if not limit:
        return "unknown: give it with --window"
    name = f"the {number(limit)}-token {'window' if limit == count.model.window else 'input limit'}"
    if over := [turn.number for turn in count.turns if turn.request_tokens > limit]:
        others = f"; {len(over):,} of {len(count.turns):,} turns did not fit" if len(over) > 1 else ""
        return f"overflowed {name} at turn {over[0]:,}{others}"
    if now > limit:
        return f"the next request will overflow {name} by {number(now - limit)}"
    used = f"{percent(now, limit)} of {name}"
    start = max((index for index, turn in enumerate(count.turns) if turn.restarted), default=0)
    sent = [turn.usage.input_tokens for turn in count.turns[start:]]
    if len(sent) < 2 or sent[-1] <= sent[0]:
        return used
    rate = (sent[-1] - sent[0]) / (len(sent) - 1)
    turn = count.turns[-1].number + floor((limit - sent[-1]) / rate) + 1
    return f"{used}; growing {number(rate)} a turn, it will overflow at turn {turn:,}"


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
    if count.model.assumed:
        parts.append("the log names no model, so set it with --model")
    if recorded < len(count.turns):
        parts.append("prompt cache simulated (--cache off leaves it out)" if count.caching else "no prompt cache")
    if len(models := dict.fromkeys(turn.model for turn in count.turns)) > 1:
        parts.append(f"each turn priced on its own model ({printable(', '.join(models))})")
    return "; ".join(parts)
