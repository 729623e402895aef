from bisect import bisect_left
from dataclasses import dataclass
from itertools import accumulate

from ctxcli.core.markers import Note, note_of
from ctxcli.engine.agent.actions import actions, current_plan, is_coding_run
from ctxcli.engine.agent.weights import Part, weighed_steps
from ctxcli.engine.edits import Drop, Edit, Hold
from ctxcli.engine.items import Item, ItemKind, tokens_of
from ctxcli.engine.squeeze import LONG, shortened, shortened_call
from ctxcli.engine.stage import Stage
from ctxcli.engine.stages.mask import MARKER_TOKENS, masked
from ctxcli.engine.view import View

_MOST_FOR_USER = 0.8  # of the room; the longest messages, which do not fit in it, are shortened
_LEVELS = range(1 << 24)


@dataclass(frozen=True)
class Agent(Stage):
    """Holds what the user said inside tool results, and the latest plan. For an agent that works with files or a shell,
    it holds all of the user's messages, removes outdated results first, and shares the rest of the room among the
    latest failure, the newest steps and the files being worked on.

    It edits old steps, so it breaks the prompt cache whenever it acts.
    """

    name = "agent"

    def prepare(self, view: View) -> list[Edit]:
        if not view.history.is_agent_run:
            return []
        done, free = actions(view), {item.position: item for item in view.items if item.position not in view.protected}
        positions = {action.position for action in done if action.is_users}
        if is_coding_run(view):
            positions |= {item.position for item in view.items if item.kind is ItemKind.USER or _is_compaction(item)}
            if 2 * len(pasted := [action.position for action in done if action.call is None]) < len(done):
                positions |= set(pasted)  # where tools do the work, a user message that looks like output is the user's
        said = sorted((item for item in free.values() if item.position in positions), key=lambda item: item.tokens)
        fitting = bisect_left(
            list(accumulate(item.tokens for item in said)), _MOST_FOR_USER * (view.room + view.oversize)
        )
        plan = [free[action.position] for action in current_plan(done) if action.position in free]
        # The last reply holds the command behind the newest output, or what the user's newest words respond to.
        last = view.dialogue[-2:-1] if is_coding_run(view) else []
        return [Hold([*said[:fitting], *plan, *(item for item in last if not item.outputs and item not in said)])]

    def cuts_afresh(self, view: View) -> bool:
        """An agent goes back to files that it had left. But a model would be paid to summarise everything again."""
        return is_coding_run(view) and not view.settings.summarizer

    def edits(self, view: View) -> list[Edit]:
        """Each part may keep its weight times a level in tokens. The level is the highest at which all fits."""
        if view.excess <= 0 or not is_coding_run(view):
            return []
        steps = weighed_steps(view)
        stale = [part for step in steps for part in step.parts if part.outdated]
        saved = list(accumulate(part.tokens - _size(part, 0) for part in stale))
        if (enough := bisect_left(saved, view.excess)) < len(stale):
            return [edit for part in stale[: enough + 1] if (edit := _edit(view, part, _size(part, 0)))]

        def saving(level: int) -> int:
            dropped = sum([tokens_of(step.items) for step in steps if level < step.least_level])
            kept = [part for step in steps if level >= step.least_level for part in step.parts]
            return dropped + sum([part.tokens - _size(part, level) for part in kept])

        level = max(0, bisect_left(_LEVELS, True, key=lambda level: saving(level) < view.excess) - 1)
        dropped = [item for step in steps if level < step.least_level for item in step.items]
        kept = [part for step in steps if level >= step.least_level for part in step.parts]
        edits: list[Edit] = [Drop(dropped, "an old step, of which the note keeps a trail")]
        spare = max(0, saving(level) - view.excess)
        for part in sorted(kept, key=lambda part: -part.weight):
            size = _size(part, level)
            if not part.outdated and size + spare >= LONG:
                size, spare = min(part.tokens, size + spare), max(0, size + spare - part.tokens)
            edits += filter(None, [_edit(view, part, size)])
        return edits


def _is_compaction(item: Item) -> bool:
    """A summary with which the application replaced the start of the run, and so the only record of the task."""
    return item.note is Note.SUMMARY and note_of(item.head.text) is None


def _size(part: Part, level: int) -> int:
    allowed = 0 if part.outdated else int(level * part.weight)
    least = MARKER_TOKENS if part.index in part.item.outputs and not part.is_call else LONG
    return min(part.tokens, allowed if allowed >= LONG else least)


def _edit(view: View, part: Part, size: int) -> Edit | None:
    item = part.item
    if size >= part.tokens:
        return None
    if part.is_call:
        return shortened_call(view, item, part.index, size, part.outdated or "the long arguments of an old call")
    if size < LONG or (part.index in item.outputs and item.step.messages[part.index].media):
        return masked(view, item, part.index, 0, part.outdated or "an old tool result")
    return shortened(view, item, part.index, size, "long, and less needed than what stays whole")
