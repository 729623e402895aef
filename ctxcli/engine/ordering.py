"""Puts a log's steps in the order of their timestamps, without those that were logged twice."""

from collections.abc import Sequence
from itertools import pairwise

from ctxcli.core.transcript import Step
from ctxcli.engine.edits import Change, ChangeLog
from ctxcli.tokens.meter import Meter

ORDER = "order"  # its name in a strategy and in a change log


def in_order(steps: Sequence[Step], sorts: bool, meter: Meter, changelog: ChangeLog) -> Sequence[Step]:
    """The steps without second copies and, if `sorts`, by time."""
    if copies := _second_copies(steps):
        saved, messages = sum(map(sum, meter.steps(copies))), [m for step in copies for m in step.messages]
        changelog.changes.append(Change(ORDER, "dropped", messages, saved, "logged twice under one id"))
        gone = set(copies)
        steps = [step for step in steps if step not in gone]
    times = _times(steps) if sorts else []
    if times == sorted(times):
        return steps
    early = [step for step, (before, time) in zip(steps[1:], pairwise(times), strict=True) if time < before]
    reason = "its timestamp is earlier than that of the message before it"
    changelog.changes.append(Change(ORDER, "moved", [m for step in early for m in step.messages], 0, reason))
    return in_time_order(steps)


def in_time_order(steps: Sequence[Step]) -> list[Step]:
    return [steps[index] for index in sorted(range(len(steps)), key=_times(steps).__getitem__)]


def _times(steps: Sequence[Step]) -> list[float]:
    """The system prompt stays first, and a message with no timestamp stays behind the one before it."""
    times = []
    time, in_prompt = float("-inf"), True
    for step in steps:
        head = step.messages[0]
        in_prompt = in_prompt and head.is_system
        if head.log.timestamp is not None and not in_prompt:
            time = head.log.timestamp
        times.append(time)
    return times


def _second_copies(steps: Sequence[Step]) -> list[Step]:
    """Of two copies of a call, the one with more results stays."""
    first: dict[object, Step] = {}
    copies = []
    for step in steps:
        head = step.messages[0]
        if head.log.id is None:
            continue
        key = head.log.id, head.role, head.texts, head.calls, head.call_id
        kept = first.setdefault(key, step)
        if len(step.messages) > len(kept.messages):
            copies.append(kept)
            first[key] = step
        elif kept is not step:
            copies.append(step)
    return copies
