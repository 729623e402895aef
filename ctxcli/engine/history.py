"""The conversation as it was logged, up to the request being made."""

from ctxcli.engine.agent.tools import command_in
from ctxcli.engine.items import Item, ItemKind
from ctxcli.engine.memo import Memo
from ctxcli.engine.notes.catalogue import Catalogue
from ctxcli.engine.notes.excerpts import sources_of
from ctxcli.engine.notes.language import Language, chinese_lead

_MESSAGES_THAT_SET_THE_LANGUAGE = 20


class History:
    """A session extends it turn by turn, so a stage never sees a later message."""

    def __init__(self, memo: Memo) -> None:
        self.items: list[Item] = []
        self.is_agent_run = False
        self._memo = memo
        self._openers: list[Item] = []
        self._catalogues: dict[tuple[str, ...], Catalogue] = {}
        self._retracted: list[Item] = []  # cut off by `truncate`, yet perhaps still in a catalogue

    def truncate(self, length: int) -> None:
        """Forget the items from this position on. The catalogues are kept in case the same words come back."""
        self._retracted[:0] = self.items[length:]
        del self.items[length:]
        self._openers = [item for item in self._openers if item.position < length]
        self.is_agent_run = self.is_agent_run and any(map(_is_agents, self.items))

    def append(self, item: Item) -> None:
        if self._retracted and _words(self._retracted.pop(0)) != _words(item):
            self._drop_catalogues_beyond(item.position)
        self.items.append(item)
        if _is_agents(item):
            self.is_agent_run = True
        elif item.kind is ItemKind.USER and len(self._openers) < _MESSAGES_THAT_SET_THE_LANGUAGE:
            self._openers.append(item)

    @property
    def language(self) -> Language:
        lead = sum(self._memo.once(chinese_lead, item.head.text) for item in self._openers)
        return "zh" if lead > 0 else "en"

    def catalogue(self, anchors: tuple[str, ...] = ()) -> Catalogue:
        """All that a note could quote so far. Only the items that are new since the last call are read."""
        self._drop_catalogues_beyond(len(self.items))
        catalogue = self._catalogues.get(anchors) or self._catalogues.setdefault(anchors, Catalogue())
        # A closing question is never quoted, and may yet be edited.
        end = -1 if self.items and self.items[-1].kind is ItemKind.USER else None
        for item in self.items[len(catalogue.by_position) : end]:
            command = command_in(self.items[item.position - 1].head.text) if item.kind is ItemKind.OBSERVATION else ""
            catalogue.add(self._memo.once(sources_of, item, anchors, self._memo.meter.texts, command))
        return catalogue

    def _drop_catalogues_beyond(self, length: int) -> None:
        self._retracted = []
        self._catalogues = {key: held for key, held in self._catalogues.items() if len(held.by_position) <= length}


def _is_agents(item: Item) -> bool:
    return item.kind is ItemKind.OBSERVATION or bool(item.head.calls)


def _words(item: Item) -> object:
    """All that a catalogue reads of an item. Moving a cache breakpoint changes none of it."""
    said = [(m.role, m.name, m.texts, m.calls, m.call_id, m.flagged_error, m.log) for m in item.step.messages]
    return item.kind, item.note, item.may_be_typed, item.sizes, said
