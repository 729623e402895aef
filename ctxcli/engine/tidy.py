"""Turns a log's steps into items, mending them first: their order, broken tool pairs and empty messages."""

from bisect import bisect_left
from collections.abc import Sequence

from ctxcli.core.envelope import Demands
from ctxcli.core.markers import NO_RESULT
from ctxcli.core.prefixes import shared_prefix
from ctxcli.core.transcript import Message, Step, Transcript, call_label, second_results
from ctxcli.engine.changes import Action, Change, ChangeLog
from ctxcli.engine.items import Item
from ctxcli.engine.memo import Memo
from ctxcli.engine.settings import Settings
from ctxcli.engine.stage import Arranger, Stage


class Tidier:
    """Each pass remembers its last input, and starts again only where the new input differs."""

    def __init__(self, transcript: Transcript, memo: Memo, stages: Sequence[Stage]) -> None:
        self._memo = memo
        self._arrangements = [stage.arrangement(transcript, memo) for stage in stages if isinstance(stage, Arranger)]
        self._arranged_from: list[list[Step]] = [[] for _ in self._arrangements]
        self._mender = _Mender(transcript, memo)
        self._steps: list[Step] = []
        self._items: list[Item] = []

    def items(self, logged: Sequence[Step], options: Settings, changelog: ChangeLog) -> list[Item]:
        """The items of the whole log. All that was mended in it is added to the change log."""
        steps = list(logged)
        for number, arrange in enumerate(self._arrangements):
            before, self._arranged_from[number] = self._arranged_from[number], steps
            steps = arrange(steps, shared_prefix(before, steps), changelog)
        steps = self._mender.mended(steps, changelog)
        if options.adds and self._mender.saw_marker:
            steps = self._without_earlier_additions(steps, options, changelog)
        # The last two items are always made again, since what follows a message shows whether it is a note.
        known = self._items[: max(0, shared_prefix(self._steps, steps) - 2)]
        self._steps, self._items = steps, self._memo.items(steps, known)
        return self._items

    def _without_earlier_additions(self, steps: list[Step], options: Settings, changelog: ChangeLog) -> list[Step]:
        meter = self._memo.meter
        for stage in options.pipeline.additions:
            left = list(stage.without_earlier(steps, options, self._memo))
            kept = {step.head.as_read for step in left}
            if gone := [step for step in steps if step.head.as_read not in kept]:
                saved, reason = sum(map(sum, meter.steps(gone))), "added by an earlier run, and now added afresh"
                changelog.changes.append(Change("repair", "dropped", [step.head for step in gone], saved, reason))
            steps = left
        return steps


class _Mender:
    def __init__(self, transcript: Transcript, memo: Memo) -> None:
        self._memo, self._envelope = memo, transcript.envelope
        self._unit = "line" if transcript.path else "message"
        self._given: list[Step] = []
        self._mended: list[Step] = []
        self._sources: list[int] = []  # for each mended step, its index among the given ones
        self._repairs: list[tuple[int, Change, str]] = []  # each with that index, and its warning
        self._strays: dict[str | None, Step] = {}  # results without a call, by the id that they answer
        self._last_stray = -1
        self._index = 0
        self.saw_marker = False

    def mended(self, steps: list[Step], changelog: ChangeLog) -> list[Step]:
        start = max(0, shared_prefix(self._given, steps) - 1)  # only the last step may wait for its results
        # A stray result can belong to a call anywhere in the log.
        if start <= self._last_stray or any(s.is_orphan or (self._strays and s.unanswered) for s in steps[start:]):
            start = 0
        kept = bisect_left(self._sources, start)
        self._given, self._mended, self._sources = steps, self._mended[:kept], self._sources[:kept]
        del self._repairs[bisect_left(self._repairs, start, key=lambda repair: repair[0]) :]
        self._mend(steps, start)
        changelog.changes += [change for _, change, _ in self._repairs]
        changelog.warnings += [warning for _, _, warning in self._repairs]
        return self._mended

    def _mend(self, steps: list[Step], start: int) -> None:
        demands, adopted, repeats = self._envelope.demands, dict[Step, list[Step]](), set[Step]()
        if start == 0:
            orphans = [index for index, step in enumerate(steps) if step.is_orphan]
            self._last_stray = orphans[-1] if orphans else -1
            self._strays = {steps[index].head.call_id: steps[index] for index in orphans}
            if strays := dict(self._strays):
                repeats = second_results(steps)
                adopted = {s: [strays.pop(c.id) for c in s.unanswered if c.id in strays] for s in steps if s.head.calls}
        moved = {stray for found in adopted.values() for stray in found}
        for self._index in range(start, len(steps)):
            step = steps[self._index]
            head = step.messages[0]
            if head.calls:
                step = self._answered(step, adopted.get(step, []), is_last=self._index == len(steps) - 1)
            elif head.role != "assistant" and "[ctx " in head.text:
                self.saw_marker = True
            if demands.no_blank_text and (clean := self._memo.once(_without_blanks, step, demands)) is not step:
                self._repair("repaired", step, "removed a blank text block, which the provider rejects")
                step = clean
            if step not in moved and self._valid(step, step in repeats):
                self._mended.append(step)
                self._sources.append(self._index)

    def _answered(self, step: Step, found: list[Step], is_last: bool) -> Step:
        if step.late or found:
            self._repair("moved", step, "moved a tool result to just after its call")
            step = self._memo.once(_joined, step, *found)
        if (waiting := step.unanswered) and (step.results or not is_last):
            names = ", ".join(call_label(call.id, call.name) for call in waiting)
            self._repair("repaired", step, f"added a placeholder for the missing result of {names}")
            step = self._memo.once(_with_placeholders, step)
        return step

    def _valid(self, step: Step, repeat: bool) -> bool:
        head = step.head
        if step.is_orphan:
            fault = "already has a result" if repeat else "is not in the log"
            self._repair(
                "dropped", step, f"dropped a tool result {call_label(head.call_id, head.name)}, whose call {fault}"
            )
        elif head.is_empty and head.role != "tool" and not head.ties.anchored:
            self._repair("dropped", step, f"dropped an empty {head.role} message, which the provider rejects")
        else:
            return True
        return False

    def _repair(self, action: Action, step: Step, reason: str) -> None:
        saved = sum(self._memo.meter.steps([step])[0]) if action == "dropped" else 0
        warning = f"{reason} ({self._unit} {step.head.line})" if step.head.line else reason
        self._repairs.append((self._index, Change("repair", action, step.messages, saved, reason), warning))


def _joined(step: Step, *strays: Step) -> Step:
    return Step((*step.messages, *(stray.head for stray in strays)))


def _with_placeholders(step: Step) -> Step:
    stubs = [Message("tool", (NO_RESULT,), call_id=call.id, name=call.name) for call in step.unanswered]
    return Step((*step.messages, *stubs))


def _without_blanks(step: Step, demands: Demands) -> Step:
    texts = demands.accepted_texts(step.head.texts, bool(step.head.calls))
    if texts == step.head.texts or step.head.role == "tool":
        return step
    return Step((step.head.edited(texts=texts), *step.results))
