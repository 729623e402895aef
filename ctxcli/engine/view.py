"""What a stage sees: the request as earlier stages left it, and the size it should reach."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice, pairwise, takewhile

from ctxcli.core.markers import Note
from ctxcli.engine.history import History
from ctxcli.engine.items import Item, ItemGroup, ItemKind, tokens_of
from ctxcli.engine.memo import Memo
from ctxcli.engine.settings import Settings

_NEVER_OVERSIZE = 2000  # tokens


@dataclass(frozen=True)
class View:
    items: tuple[Item, ...]
    target: int  # the tokens that the whole request may take
    settings: Settings
    history: History
    budget: int = 0  # what later requests may grow to, where a stable cut has a lower target
    held: frozenset[int] = frozenset()  # positions that stay for as long as anything else can go
    removed: Mapping[int, Item] = field(default_factory=dict)  # dropped or shortened in this run, as they were

    @property
    def memo(self) -> Memo:
        return self.history.memo

    @cached_property
    def overhead(self) -> int:
        """Tool definitions and fixed framing."""
        return self.memo.overhead(self.items[0] if self.items else None)

    @cached_property
    def size(self) -> int:
        return self.overhead + tokens_of(self.items)

    @property
    def excess(self) -> int:
        return self.size - self.target

    @cached_property
    def newest(self) -> ItemGroup:
        """The last user message, and the newest tool step if it comes after that."""
        tool_step: ItemGroup = ()
        for item in reversed(self.items):
            if item.kind in (ItemKind.USER, ItemKind.OBSERVATION):
                return (item, *tool_step)
            if item.head.calls and not tool_step:
                tool_step = (item,)
        return tool_step

    @cached_property
    def question(self) -> Item | None:
        """The last thing that a person said."""
        return next((item for item in reversed(self.items) if item.kind is ItemKind.USER), None)

    @property
    def query(self) -> str:
        return self.settings.query or (self.question.head.text if self.question else "")

    @cached_property
    def protected(self) -> frozenset[int]:
        """The positions that no stage can drop."""
        thought = self.history.opening_thought
        held = self.held | {thought.position} if thought else self.held
        staying = [item for item in self.items if item.fixed or item.position in held] + list(self.newest)
        # A result that is a step of its own may end the request, and a reminder may be the user's own words.
        staying += [item for item in self.items[-1:] if item.head.role == "tool"]
        since = takewhile(lambda item: item.kind is not ItemKind.USER, reversed(self.items))
        staying += islice((item for item in since if item.note is Note.REMINDER), 1)
        return frozenset([item.position for item in self.with_linked(staying)])

    def with_linked(self, items: list[Item]) -> list[Item]:
        """These items, and all that are linked to them, directly or through others."""
        if not self._by_link:
            return items
        found = {item.position: item for item in items}
        pending, seen = [link for item in items for link in item.links], set()
        while pending:
            if (link := pending.pop()) not in seen:
                seen.add(link)
                for item in self._by_link.get(link, ()):
                    found.setdefault(item.position, item)
                    pending += item.links
        return list(found.values())

    @cached_property
    def _by_link(self) -> dict[str, list[Item]]:
        holders: dict[str, list[Item]] = {}
        for item in [item for item in self.items if item.links]:
            for link in item.links:
                holders.setdefault(link, []).append(item)
        return holders

    @cached_property
    def room(self) -> int:
        """The tokens left for everything that could be dropped."""
        protected = self.protected
        return self.target - self.overhead - sum([item.tokens for item in self.items if item.position in protected])

    @property
    def oversize(self) -> int:
        """The tokens of the newest tool results that would be shortened before a held item goes."""
        return oversize(self.newest, self.budget or self.target)

    def can_shorten(self, item: Item, index: int) -> bool:
        message = item.step.messages[index]
        # Reasoning may be signed together with the text beside it.
        if message.log.pinned or message.ties.anchored or message.reasoning or item.kind is ItemKind.SYSTEM:
            return False
        # A model would copy a marker from an old command into a new one.
        following = self.history.items[item.position + 1 : item.position + 2] if item.is_reply else ()
        if following and following[0].kind is ItemKind.OBSERVATION:
            return False
        return item.position not in self.held and item not in self.newest

    @cached_property
    def dialogue(self) -> list[Item]:
        """The items that are neither system messages nor notes."""
        system, note = ItemKind.SYSTEM, ItemKind.NOTE
        return [item for item in self.items if item.kind is not system and item.kind is not note]

    @cached_property
    def notes(self) -> list[Item]:
        """The notes that could be dropped."""
        note = ItemKind.NOTE
        return [item for item in self.items if item.kind is note and item.position not in self.protected]

    @cached_property
    def exchanges(self) -> list[ItemGroup]:
        """Each user message with all that followed it."""
        dialogue, user = self.dialogue, ItemKind.USER
        starts = [index for index, item in enumerate(dialogue) if item.kind is user or index == 0]
        return [tuple(dialogue[start:end]) for start, end in pairwise([*starts, len(dialogue)])]

    @property
    def old(self) -> list[ItemGroup]:
        """What can be dropped before the last `min_messages` are touched, oldest first."""
        return self._units[0]

    @property
    def recent(self) -> list[ItemGroup]:
        """The rest of what can be dropped, in the order it would go."""
        return self._units[1]

    @cached_property
    def _units(self) -> tuple[list[ItemGroup], list[ItemGroup]]:
        """Whole exchanges; but step by step in the current one, and in the one where the recent messages begin."""
        exchanges = self.exchanges
        wanted, whole = self.settings.min_messages, len(exchanges)
        recent: list[ItemGroup] = []
        old_steps: list[ItemGroup] = []
        while whole and (wanted > 0 or whole == len(exchanges)):
            whole -= 1
            opener, steps = split_exchange(exchanges[whole])
            first_recent = len(steps)
            while first_recent and wanted > 0:
                first_recent -= 1
                wanted -= sum(len(item.sizes) for item in steps[first_recent])
            wanted -= len(opener)
            old_steps = steps[:first_recent]
            if whole == len(exchanges) - 1:
                recent = [*steps[first_recent:], opener]
            else:
                recent.insert(0, (*opener, *(item for step in steps[first_recent:] for item in step)))
        return self._droppable([*exchanges[:whole], *old_steps]), self._droppable(recent)

    def _droppable(self, units: list[ItemGroup]) -> list[ItemGroup]:
        protected = self.protected
        guarded = {item for item in self.items if item.position in protected}
        free = (u if guarded.isdisjoint(u) else tuple(i for i in u if i not in guarded) for u in units)
        return [unit for unit in free if unit]


def view_of(items: Sequence[Item], target: int, settings: Settings, history: History) -> View:
    """Reasoning counts only until the next user message, so the items of the current turn weigh more."""
    weighed, is_current, memo = list(items), True, history.memo
    for index in reversed(range(len(items))) if history.totals.reasoning else ():
        item = items[index]
        is_current = is_current and item.head.role != "user"
        if item.head.reasoning:
            extra = memo.meter.current_turn_extra(item.step) if is_current else 0
            weighed[index] = memo.once(_weighing, item, sum(item.sizes) + extra)
    return View(tuple(weighed), target, settings, history)


def _weighing(item: Item, tokens: int) -> Item:
    return item if item.tokens == tokens else replace(item, tokens=tokens)


def oversize(newest: Sequence[Item], budget: int) -> int:
    """The tokens of the newest tool results that give way to what is held: those beyond half of the budget."""
    results = sum([sum(item.sizes[1:]) for item in newest])
    return max(0, results - max(budget // 2, _NEVER_OVERSIZE))


def split_exchange(exchange: ItemGroup) -> tuple[ItemGroup, list[ItemGroup]]:
    """The opening user message, if there is one, and each step after it together with its observation."""
    opener = exchange[:1] if exchange[0].kind is ItemKind.USER else ()
    steps: list[ItemGroup] = []
    for item in exchange[len(opener) :]:
        if steps and item.kind is ItemKind.OBSERVATION:
            steps[-1] += (item,)
        else:
            steps.append((item,))
    return opener, steps
