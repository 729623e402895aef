"""The conversation as it was logged, up to one request, with running totals that give any earlier request's size."""

from bisect import bisect_left
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from ctxcli.core.markers import HOW_TO_FETCH, reference
from ctxcli.core.prefixes import shared_prefix
from ctxcli.core.transcript import Envelope, is_turn
from ctxcli.engine.agent.actions import Action, actions_in, pointed_at
from ctxcli.engine.agent.tools import ToolTable, command_in
from ctxcli.engine.items import Item, ItemKind
from ctxcli.engine.memo import Memo
from ctxcli.engine.notes.catalogue import Catalogue
from ctxcli.engine.notes.excerpts import sources_of
from ctxcli.engine.notes.layout import Language, chinese_lead
from ctxcli.formats.show_tool import offers_show_tool

_MESSAGES_THAT_SET_THE_LANGUAGE = 20


class Totals(NamedTuple):
    """Sums over the items before some position."""

    tokens: int = 0
    reasoning: int = 0  # tokens that count only until the next user message
    open_reasoning: int = 0  # those since the last user message
    fixed: int = 0  # tokens of the items that must stay
    said: int = 0  # tokens of the user's messages
    replies: int = 0
    thoughts: int = 0  # replies that have reasoning
    question: Item | None = None  # the last user message or observation
    tool_step: Item | None = None  # the newest one after that
    opening_reply: Item | None = None  # the first since the last user message
    first_action: int | None = None  # the position of the first tool step or observation
    has_links: bool = False
    actions: int = 0
    actions_on_files: int = 0  # or in a shell
    lasting: int = 0  # tokens of the rules, reports and user's words in results
    offers_fetch: bool = False  # a message has given the model the tool `ctx_show`

    def plus(self, item: Item, reasoning: int, actions: Sequence[Action]) -> "Totals":
        head, kind = item.head, item.kind
        opens = kind is ItemKind.USER or kind is ItemKind.OBSERVATION
        acts = self.first_action is None and (kind is ItemKind.OBSERVATION or head.calls)
        return Totals(
            self.tokens + item.tokens,
            self.reasoning + reasoning,
            0 if head.role == "user" else self.open_reasoning + reasoning,
            self.fixed + item.tokens * item.fixed,
            self.said + item.tokens * (kind is ItemKind.USER),
            self.replies + item.is_reply,
            self.thoughts + bool(head.reasoning),
            item if opens else self.question,
            None if opens else item if head.calls else self.tool_step,
            None if head.role == "user" else self.opening_reply or (item if item.is_reply else None),
            item.position if acts else self.first_action,
            self.has_links or bool(item.links),
            self.actions + len(actions),
            self.actions_on_files + sum([bool(action.use.target) for action in actions]),
            self.lasting + sum([action.lasting_tokens for action in actions]),
            self.offers_fetch or any(map(offers_show_tool, item.step.messages)),
        )


@dataclass(frozen=True, eq=False)
class History:
    """A stage never sees a later message. The histories of one session share their lists, and none changes them."""

    memo: Memo
    envelope: Envelope
    tools: ToolTable = ()
    length: int = 0
    logged: Sequence[Item] = ()  # may go on beyond `length`
    running: Sequence[Totals] = (Totals(),)  # by position
    billed: Sequence[int] = ()  # the positions of the replies that have recorded usage
    catalogues: dict[Hashable, tuple[tuple[Item, ...], Catalogue]] = field(default_factory=dict)

    def before(self, position: int) -> "History":
        """The history of the request that the reply at this position answers."""
        shared = self.logged, self.running, self.billed, self.catalogues
        return History(self.memo, self.envelope, self.tools, position, *shared)

    def continued(self, items: Sequence[Item]) -> "History":
        """This history, followed by these items."""
        running, logged = list(self.running[: self.length + 1]), (*self.items, *items)
        for item in items:
            reasoning = self.memo.meter.current_turn_extra(item.step)
            running.append(running[-1].plus(item, reasoning, self.actions_at(item.position, logged)))
        billed = [*self.billed[: bisect_left(self.billed, self.length)]]
        billed += [item.position for item in items if item.head.log.usage and is_turn(item.step)]
        return replace(self, length=len(logged), logged=logged, running=running, billed=billed)

    def without_closing_system(self) -> "History":
        """A system message after the last turn may be for this request alone, so no later one can depend on it."""
        length = self.length
        while length and self.logged[length - 1].head.is_system:
            length -= 1
        return self.before(length) if 0 < length < self.length else self

    @cached_property
    def items(self) -> tuple[Item, ...]:
        return tuple(self.logged[: self.length])

    @property
    def totals(self) -> Totals:
        return self.running[self.length]

    @property
    def is_agent_run(self) -> bool:
        return self.totals.first_action is not None

    @property
    def is_coding_run(self) -> bool:
        """Whether at least a third of the agent's actions are on files or in a shell."""
        return self.is_agent_run and 3 * self.totals.actions_on_files >= self.totals.actions > 0

    @cached_property
    def actions(self) -> list[Action]:
        """All that the agent has done, oldest first."""
        return [action for position in range(self.length) for action in self.actions_at(position, self.logged)]

    def actions_at(self, position: int, logged: Sequence[Item]) -> list[Action]:
        item = logged[position]
        return self.memo.once(actions_in, item, logged[position - 1], self.tools) if item.outputs else []

    @cached_property
    def pointed_at(self) -> list[Item]:
        """The earlier steps that hold the content to which the newest results only point."""
        newest = self.actions_at(step.position, self.logged) if (step := self.totals.tool_step) else []
        earlier = (pointed_at(self.actions, action) for action in newest if action.is_pointer)
        return [self.logged[action.position] for action in earlier if action]

    @property
    def can_fetch(self) -> bool:
        """Whether the model has been offered the tool `ctx_show`."""
        return self.envelope.offers_fetch or self.totals.offers_fetch

    def reference(self, text: str) -> str:
        """Return the words by which a marker refers to this text."""
        return HOW_TO_FETCH * self.can_fetch + self.memo.once(reference, text)

    @property
    def opening_thought(self) -> Item | None:
        """The reply whose thinking must open the tool loop that is under way, where the provider demands one."""
        reply = self.totals.opening_reply
        return reply if self.envelope.thinking == "enabled" and reply and reply.head.reasoning else None

    @property
    def overhead(self) -> int:
        """The tokens of tool definitions and fixed framing."""
        return self.memo.overhead(self.logged[0] if self.length else None)

    @property
    def growth(self) -> float:
        """The tokens that a request has added to the one before it, on average."""
        totals = self.totals
        return max(1.0, (totals.tokens - totals.fixed) / max(1, totals.replies))

    def tokens_from(self, position: int) -> int:
        """What the items from this position on add to the request."""
        start, end = self.running[position], self.totals
        return end.tokens - start.tokens + min(end.open_reasoning, end.reasoning - start.reasoning)

    def bills(self, count: int) -> list[tuple[int, int]]:
        """The counted and the billed tokens of the last requests that have recorded usage."""
        end = bisect_left(self.billed, self.length)
        replies = [self.logged[position] for position in self.billed[max(0, end - count) : end]]
        sums = [(self.running[reply.position], reply.head.log.usage) for reply in replies]
        overhead = self.overhead
        return [(overhead + at.tokens + at.open_reasoning, usage.input_tokens) for at, usage in sums if usage]

    @cached_property
    def language(self) -> Language:
        said = (item for item in islice(self.logged, self.length) if item.kind is ItemKind.USER)
        openers = islice(said, _MESSAGES_THAT_SET_THE_LANGUAGE)
        return "zh" if sum(self.memo.once(chinese_lead, item.head.text) for item in openers) > 0 else "en"

    def catalogue(self, anchors: tuple[str, ...] = ()) -> Catalogue:
        """All that a note could quote so far. Only the items that are new since the last call are read."""
        # A closing question is never quoted, and may yet be edited.
        items = self.items[:-1] if self.items and self.items[-1].kind is ItemKind.USER else self.items
        key = anchors, self.can_fetch
        indexed, catalogue = self.catalogues.pop(key) if key in self.catalogues else ((), Catalogue())
        same = shared_prefix(indexed, items)
        if list(map(_words, indexed[same:])) != list(map(_words, items[same : len(indexed)])):
            indexed, catalogue = (), Catalogue()
        for item in items[len(indexed) :]:
            command = command_in(items[item.position - 1].head.text) if item.kind is ItemKind.OBSERVATION else ""
            catalogue.add(self.memo.once(sources_of, item, anchors, self.memo.meter.texts, command, self.can_fetch))
        self.catalogues[key] = items, catalogue
        return catalogue


def _words(item: Item) -> object:
    """All that a catalogue reads of an item. Moving a cache breakpoint changes none of it."""
    said = [(m.role, m.name, m.texts, m.calls, m.call_id, m.flagged_error, m.log) for m in item.step.messages]
    return item.kind, item.note, item.may_be_typed, item.sizes, said
