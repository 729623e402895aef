from dataclasses import dataclass, replace

from ctxcli.engine.edits import Drop, Edit
from ctxcli.engine.items import Item, ItemGroup, ItemKind
from ctxcli.engine.stage import Stage, option
from ctxcli.engine.view import View, split_exchange


@dataclass(frozen=True)
class Window(Stage):
    """Keeps the last messages or turns, in whole exchanges. The token budget applies too.

    It moves the start of the history on every turn, which breaks the prompt cache, unless --stable is on.
    """

    name = "window"
    max_messages: int | None = option(20, "messages to keep, besides system messages and notes", least=1)
    keep_turns: int | None = option(None, "answered turns to keep")

    def edits(self, view: View) -> list[Edit]:
        if not view.settings.stable:
            return self._beyond(view)
        # Cutting to half leaves room to append.
        messages, turns = self.max_messages, self.keep_turns
        half = replace(self, max_messages=messages and (messages + 1) // 2, keep_turns=turns and (turns + 1) // 2)
        return half._beyond(view) if self.due(view) else []

    def due(self, view: View) -> bool:
        return any(isinstance(edit, Drop) and edit.items for edit in self._beyond(view))

    def _beyond(self, view: View) -> list[Edit]:
        edits: list[Edit] = []
        if self.max_messages is not None:
            outside = _before_last_messages(view, self.max_messages)
            edits.append(Drop(outside, f"outside the last {self.max_messages} messages"))
        if self.keep_turns is not None:
            edits.append(Drop(before_last_turns(view, self.keep_turns), f"outside the last {self.keep_turns} turns"))
        return edits


def before_last_turns(view: View, turns: int) -> list[Item]:
    """A turn is an answered exchange; where the current one is an agent's long run, each of its steps."""
    if not view.exchanges:
        return []
    *earlier, current = view.exchanges
    _, steps = split_exchange(current)
    if len(steps) > max(turns, 1):
        return _unprotected(view, earlier + steps[: len(steps) - turns])
    wanted = turns - bool(steps)
    if sum(any(item.kind is ItemKind.ASSISTANT and not item.fixed for item in unit) for unit in earlier) <= wanted:
        return []
    while earlier and wanted > 0:
        wanted -= any(item.kind is ItemKind.ASSISTANT for item in earlier.pop())
    return _unprotected(view, earlier)


def _before_last_messages(view: View, limit: int) -> list[Item]:
    if not view.exchanges:
        return []
    *earlier, current = view.exchanges
    opener, steps = split_exchange(current)
    limit -= len(opener) + sum(len(i.sizes) for i in view.dialogue if i.position in view.held and i not in opener)
    outside = earlier + steps
    while outside and (limit := limit - sum(len(i.sizes) for i in outside[-1] if i.position not in view.held)) >= 0:
        outside.pop()
    return _unprotected(view, outside)


def _unprotected(view: View, units: list[ItemGroup]) -> list[Item]:
    protected = view.protected
    return [item for unit in units for item in unit if item.position not in protected]
