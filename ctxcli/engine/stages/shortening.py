"""Stages that shorten messages and leave every step in place."""

from dataclasses import dataclass
from itertools import groupby

from ctxcli.core.markers import MASKED
from ctxcli.engine.agent.signals import MARKER_TOKENS
from ctxcli.engine.backstop import LONG, long_slots, shortened, squeeze
from ctxcli.engine.edits import Drop, Edit, Merge, Shorten
from ctxcli.engine.items import Item, ItemKind, is_failure
from ctxcli.engine.notes.machine_output import identifiers
from ctxcli.engine.stage import Stage, option
from ctxcli.engine.view import View

_SAME_SITTING = 3600  # seconds; a merged message has one timestamp, which must stay true of all its parts


@dataclass(frozen=True)
class Mask(Stage):
    """Replaces old tool results with a marker that says what was there, and keeps the latest few. It also knows
    agents that log their observations as user messages.

    It breaks the prompt cache at each newly masked result.
    """

    name = "mask"
    keep: int = option(3, "latest tool steps whose results stay whole")
    values: int = option(6, "identifiers that a marker repeats from its result")
    exclude_tools: tuple[str, ...] = option((), "tools whose results stay whole")
    clear_inputs: bool = option(False, "drop an old step whole if its calls have long arguments")
    as_needed: bool = option(False, "stop, oldest first, as soon as the request fits")

    def edits(self, view: View) -> list[Edit]:
        steps = [item for item in view.dialogue if item.outputs]
        edits: list[Edit] = []
        excess, excluded = view.excess, {name.lower() for name in self.exclude_tools}
        for item in steps[: max(0, len(steps) - self.keep)]:
            if self.as_needed and excess <= 0:
                break
            spared = any(call.name.lower() in excluded for call in item.head.calls)
            if self.clear_inputs and not spared and any(view.memo.count(c.arguments) > LONG for c in item.head.calls):
                edits.append(Drop([item], "an old call with long arguments"))
                excess -= item.tokens
                continue
            for index in item.outputs:
                call = item.step.call_of(item.step.messages[index])
                if call and call.name.lower() in excluded:
                    continue
                if edit := masked(view, item, index, self.values, "an old tool result"):
                    edits.append(edit)
                    excess -= item.sizes[index] - MARKER_TOKENS
        return edits


def masked(view: View, item: Item, index: int, values: int, reason: str) -> Shorten | None:
    message = item.step.messages[index]
    if item.sizes[index] <= MARKER_TOKENS or message.text.startswith(MASKED):
        return None
    if not view.can_shorten(item, index):
        return None
    ref = view.history.reference(message.as_read.text)
    return Shorten(item, index, view.memo.once(_marker, item, index, values, ref), reason, keep_media=False)


def _marker(item: Item, index: int, values: int, ref: str) -> str:
    """The call stands just before it, so the shortest marker, which repeats no values, leaves out the tool's name."""
    message = item.step.messages[index]
    text, call = message.as_read.text, item.step.call_of(message)
    what = "error" if is_failure(message) else "result" if call else "output"
    said = [f"{call.name} {what}", f"{item.sizes[index]} tokens"] if call and values else [what]
    said += [ref] if text else []
    kept = ", ".join(identifiers(text, values)) if values else ""
    return f"{MASKED} {', '.join(said)}{'; ' if kept else ''}{kept}]"


@dataclass(frozen=True)
class Clip(Stage):
    """Shortens oversized messages, keeping head and tail. JSON stays valid and keeps its shape, and logs keep their
    error lines.

    It breaks the prompt cache at each newly shortened message.
    """

    name = "clip"
    max_tokens: int = option(2000, "tokens above which a message is oversized", least=LONG)
    as_needed: bool = option(False, "shorten no more than it takes for the request to fit")

    def edits(self, view: View) -> list[Edit]:
        oversized = long_slots(view, view.dialogue, self.max_tokens)
        reason = f"longer than {self.max_tokens:,} tokens"
        if self.as_needed:
            return squeeze(view, oversized, view.excess, reason, floor=self.max_tokens)
        return [shortened(view, slot.item, slot.index, self.max_tokens, reason) for slot in oversized]


@dataclass(frozen=True)
class MergeRuns(Stage):
    """Joins consecutive plain messages of one role, but never the last user message, a pinned one or a note.

    It breaks the prompt cache at the first message that it joins.
    """

    name = "merge"

    def edits(self, view: View) -> list[Edit]:
        runs = (
            list(run)
            for kind, run in groupby(view.items, lambda i: i.kind)
            if kind in (ItemKind.USER, ItemKind.ASSISTANT)
        )
        return [
            Merge(group, "consecutive messages of one role")
            for run in runs
            if len(run) > 1
            for group in _mergeable(run, view)
            if len(group) > 1
        ]


def _mergeable(run: list[Item], view: View) -> list[list[Item]]:
    groups: list[list[Item]] = [[]]
    for item in run:
        message = item.head
        if item.position in view.protected or message.calls or message.media or message.reasoning or message.opaque:
            groups.append([])
        elif groups[-1] and not _belong_together(groups[-1][0], item):
            groups.append([item])
        else:
            groups[-1].append(item)
    return groups


def _belong_together(first: Item, later: Item) -> bool:
    start, end = first.head.log.timestamp, later.head.log.timestamp
    close = start is None or end is None or end - start < _SAME_SITTING
    return close and first.head.name == later.head.name and first.head.log.intent == later.head.log.intent
