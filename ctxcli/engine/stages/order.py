from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from ctxcli.core.transcript import Step, Transcript
from ctxcli.engine.changes import Change, ChangeLog
from ctxcli.engine.memo import Memo
from ctxcli.engine.stage import Arrangement, Arranger

_DAWN = float("-inf")


@dataclass(frozen=True)
class Order(Arranger):
    """Sorts by `timestamp`, and drops a message logged twice under one `id`. A call keeps its results."""

    name = "order"

    def arrangement(self, transcript: Transcript, memo: Memo) -> Arrangement:
        # An application's log gives the order itself, and its timestamps can disagree with it.
        return _TimeOrder(memo, sorts=transcript.shape != "request")


class _TimeOrder:
    """New steps that come last and repeat nothing are appended. Anything else has the whole log arranged again."""

    def __init__(self, memo: Memo, sorts: bool) -> None:
        self._memo, self._sorts = memo, sorts
        self._head: list[Step] = []  # the first `_reach` steps of the log, arranged
        self._reach = 0
        self._changes: list[Change] = []
        self._times: list[float] = []
        self._latest = _DAWN
        self._first_seen: dict[object, int] = {}

    def __call__(self, steps: list[Step], shared: int, changelog: ChangeLog) -> list[Step]:
        in_place = shared >= self._reach
        del self._times[shared:]
        for index in range(shared, len(steps)):
            head = steps[index].head
            time = self._times[-1] if index else _DAWN
            if head.log.timestamp is not None and self._sorts and not all(_in_prompt(steps, index)):
                time = head.log.timestamp
            self._times.append(time)
            in_place = in_place and time >= self._latest
            self._latest = max(self._latest, time)
            if head.log.id is not None:
                key = _identity(steps[index])
                first = self._first_seen[key] = min(index, self._first_seen.get(key, index))
                in_place = in_place and first == index
        if not in_place:
            self._arrange(steps)
        changelog.changes += self._changes
        return self._head + steps[self._reach :]

    def _arrange(self, steps: list[Step]) -> None:
        self._changes, self._latest = [], max(self._times, default=_DAWN)
        single = steps
        if copies := _repeats(steps):
            saved = sum(map(sum, self._memo.meter.steps(copies)))
            messages = [message for step in copies for message in step.messages]
            self._changes.append(Change(Order.name, "dropped", messages, saved, "logged twice under one id"))
            gone = set(copies)
            single = [step for step in steps if step not in gone]
        time_of = dict(zip(steps, self._times, strict=True))
        self._head = sorted(single, key=time_of.__getitem__)
        if early := [later for earlier, later in pairwise(single) if time_of[later] < time_of[earlier]]:
            reason = "its timestamp is earlier than that of the message before it"
            self._changes.append(Change(Order.name, "moved", [m for step in early for m in step.messages], 0, reason))
        self._reach = len(steps)


def _in_prompt(steps: Sequence[Step], index: int) -> Iterator[bool]:
    return (steps[at].head.is_system for at in range(index, -1, -1))


def _identity(step: Step) -> object:
    head = step.head
    return head.log.id, head.role, head.texts, head.calls, head.call_id


def _repeats(steps: Sequence[Step]) -> list[Step]:
    """The second copies of messages. Of two copies of a call, the one with more results stays."""
    first: dict[object, Step] = {}
    copies = []
    for step in steps:
        if step.head.log.id is None:
            continue
        key = _identity(step)
        kept = first.setdefault(key, step)
        if len(step.messages) > len(kept.messages):
            copies.append(kept)
            first[key] = step
        elif kept is not step:
            copies.append(step)
    return copies


def in_time_order(steps: Sequence[Step]) -> list[Step]:
    """The system prompt stays first, and a message with no timestamp stays behind the one before it."""
    times = []
    time, in_prompt = float("-inf"), True
    for step in steps:
        in_prompt = in_prompt and step.head.is_system
        if not in_prompt and step.head.log.timestamp is not None:
            time = step.head.log.timestamp
        times.append(time)
    return [steps[index] for index in sorted(range(len(steps)), key=times.__getitem__)]
