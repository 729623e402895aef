"""`--explain`: what each stage did to a request, and why."""

from collections.abc import Sequence
from itertools import groupby

from ctxcli.core.transcript import Message
from ctxcli.engine.edits import Change
from ctxcli.engine.request import TrimResult
from ctxcli.report.figures import excerpt, printable

_LISTED = 12  # messages shown for one reason


def explanation(name: str, strategy: str, trimmed: TrimResult) -> str:
    model = trimmed.model.name + (" (the default model)" if trimmed.model.assumed else "")
    lines = [
        f"{name}: {trimmed.tokens_before:,} -> {trimmed.tokens:,} tokens, "
        f"with {strategy}, for a budget of {trimmed.budget:,} on {model}"
    ]
    by_reason: dict[tuple[str, str, str], list[Change]] = {}
    for change in trimmed.changes:
        by_reason.setdefault((change.stage, change.action, change.reason), []).append(change)
    for (stage, action, reason), changes in by_reason.items():
        messages = [message for change in changes for message in change.messages]
        tokens = -sum(change.tokens_saved for change in changes)
        noun = "message" if len(messages) == 1 else "messages"
        lines.append(f"  {stage:<11} {action} {len(messages):,} {noun}, {tokens:+,} tokens: {reason}")
        if action != "added":
            lines += [f"      {line}" for line in _listing(messages)]
    if not trimmed.changes:
        lines.append("  unchanged: it fits")
    return printable("\n".join(lines))


def _listing(messages: Sequence[Message]) -> list[str]:
    lines = [_described(message) for message in messages[:_LISTED]]
    if rest := messages[_LISTED:]:
        numbers = sorted({message.line for message in rest if message.line})
        where = f", on lines {_ranges(numbers)}" if len(numbers) > 1 else ""
        lines.append(f"and {len(rest):,} more{where}")
    return lines


def _described(message: Message) -> str:
    text = message.text or ", ".join(f"{call.name}()" for call in message.calls)
    return f"{f'line {message.line}' if message.line else '':<10}{message.role:<10}{excerpt(text)}"


def _ranges(numbers: list[int]) -> str:
    runs = ([number for _, number in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]))
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
