from dataclasses import dataclass

from ctxcli.core.markers import CUT
from ctxcli.engine.backstop import LONG, long_slots, shortened
from ctxcli.engine.edits import Drop, Edit, Shorten
from ctxcli.engine.items import Item, ItemKind, tokens_of
from ctxcli.engine.shorten import conclusion
from ctxcli.engine.stage import Stage, option
from ctxcli.engine.stages.shortening import masked
from ctxcli.engine.view import View, split_exchange

_CONCLUSION_TOKENS = LONG // 2


@dataclass(frozen=True)
class Roles(Stage):
    """Keeps the user's messages for as long as any old answer or tool result can go instead, and divides the rest of
    the room between those two. Old answers shrink to their conclusion, and tool results go first.

    It edits the middle of the history, so it breaks the prompt cache whenever it acts.
    """

    name = "roles"
    user: float = option(0.45, "share of the history's budget above which one user message is shortened", most=1)
    assistant: float = option(0.37, "share for answers", most=1)
    tool: float = option(0.18, "share for tool results", most=1)

    def edits(self, view: View) -> list[Edit]:
        if view.excess <= 0:
            return []
        old = [item for group in view.old for item in group]
        room = max(0, tokens_of(old) - view.excess)
        said = [item for item in old if item.kind is ItemKind.USER]
        longest = max(LONG, int(self.user * view.room))
        oversized = long_slots(view, said, longest)
        clips = {slot.item: shortened(view, slot.item, 0, longest, "beyond the user's share") for slot in oversized}
        sizes = {item: item.tokens - (_saved(view, clips[item]) if item in clips else 0) for item in said}
        steps = [step for group in view.old for step in split_exchange(group)[1]]
        if (left := room - sum(sizes.values())) < 0:
            answers = Drop([item for step in steps for item in step], "the user's words need all the room")
            return [*clips.values(), answers, _least_telling(view, sizes, room)]
        _, answered, printed = _demands(old)
        tool_share = self.tool / max(self.assistant + self.tool, 1e-9)
        for_tools = min(printed, max(round(left * tool_share), left - answered))
        return [*clips.values(), *_spend(view, steps, left - for_tools, for_tools, answered > left - for_tools)]


def _least_telling(view: View, sizes: dict[Item, int], room: int) -> Drop:
    """The user's messages that must go for the rest to fit."""
    catalogue = view.history.catalogue(view.settings.anchors)
    dropped = []
    for item in sorted(sizes, key=lambda item: catalogue.worth(item.position), reverse=True):
        if sizes[item] <= room:
            room -= sizes[item]
        else:
            dropped.append(item)
    return Drop(sorted(dropped, key=lambda item: item.position), "says less than the user's other messages")


def _demands(items: list[Item]) -> list[int]:
    user = sum([item.tokens for item in items if item.kind is ItemKind.USER])
    tool = sum([item.sizes[index] for item in items for index in item.outputs])
    return [user, tokens_of(items) - user - tool, tool]


def _spend(view: View, steps: list[tuple[Item, ...]], for_answers: int, for_tools: int, shrink: bool) -> list[Edit]:
    """Newest first: whole while half the quota is left, then in short form, then not at all."""
    edits: list[Edit] = []
    whole_above = (for_answers // 2 if shrink else 0, for_tools // 2)
    for remaining in range(len(steps), 0, -1):
        step = steps[remaining - 1]
        _, answers, tools = _demands(list(step))
        short: list[Shorten] = []
        if for_answers - answers < whole_above[0] and (edit := _concluded(view, step[0])):
            short.append(edit)
            answers -= _saved(view, edit)
        if for_tools - tools < whole_above[1]:
            markers = (masked(view, item, i, 3, "beyond the tools' share") for item in step for i in item.outputs)
            for marker in filter(None, markers):
                short.append(marker)
                tools -= _saved(view, marker)
        for_answers, for_tools = for_answers - answers, for_tools - tools
        if for_answers + for_tools < 0:
            return [*edits, Drop([item for step in steps[:remaining] for item in step], "beyond the answers' share")]
        edits += short
    return edits


def _concluded(view: View, item: Item) -> Shorten | None:
    if item.kind is not ItemKind.ASSISTANT or item.sizes[0] <= LONG or not view.can_shorten(item, 0):
        return None
    ending = view.memo.once(conclusion, item.head.text, _CONCLUSION_TOKENS, view.memo.count)
    return Shorten(item, 0, f"{CUT}] {ending}", "an old answer, cut to its conclusion")


def _saved(view: View, edit: Shorten) -> int:
    before, after = view.memo.meter.texts([edit.item.step.messages[edit.index].text, edit.text])
    return max(0, before - after)
