"""Adds a conversation's new messages to a user's record, and keeps the record within its bounds."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ctxcli.engine.notes.memory import Chooser
from ctxcli.engine.services import StoredQuote
from ctxcli.memory.record import Conversation, Fact, Record

SUMMARY_TOKENS = 400
CONVERSATION_FACT_TOKENS = 2000
USER_FACT_TOKENS = 4000
SUMMARIES = 10
CONVERSATIONS = 200
_TRAIL_CHARACTERS = 40_000  # for all of a user's conversations, or about 4,000 messages
_AFTER_PRUNING = 0.75  # of a bound, so that the next turn need not prune again
_DAY = 86_400


@dataclass(frozen=True)
class Keeper:
    chooser: Chooser
    summary_days: float
    fact_days: float

    def add(self, record: Record, held: Conversation, said: Sequence[StoredQuote], now: float) -> Record:
        """The record with `said`, which are whole messages, added to the conversation `held`."""
        if self.fact_days:
            before = [fact.quote for fact in held.facts]
            expires = now + self.fact_days * _DAY
            new = (Fact(quote, expires, self._anchors(quote)) for quote in self.chooser.facts(said, before))
            (held,) = self._pruned([replace(held, facts=(*held.facts, *new))], CONVERSATION_FACT_TOKENS)
        if self.summary_days:
            summary = tuple(filter(None, self.chooser.best([*held.summary, *said], SUMMARY_TOKENS)))
            if summary != held.summary:
                held = replace(held, summary=summary, summary_expires=now + self.summary_days * _DAY)
        conversations = [*(other for other in record.conversations if other.id != held.id), held]
        return replace(record, conversations=_bounded(self._pruned(conversations, USER_FACT_TOKENS)))

    def _anchors(self, quote: StoredQuote) -> tuple[tuple[str, str], ...]:
        matches = (m for pattern in self.chooser.anchors for s in quote.sentences for m in re.finditer(pattern, s))
        return tuple((m.lastgroup or "anchor", m[m.lastgroup or 0]) for m in matches if m[m.lastgroup or 0])

    def _pruned(self, conversations: list[Conversation], bound: int) -> list[Conversation]:
        """With only the best of their facts, if all of them together are over the bound."""
        facts = sorted((fact for held in conversations for fact in held.facts), key=lambda fact: fact.quote.at)
        quotes = [fact.quote for fact in facts]
        if self.chooser.tokens(quotes) <= bound:
            return conversations
        kept: dict[int, Fact] = {}
        for fact, quote in zip(facts, self.chooser.best(quotes, int(bound * _AFTER_PRUNING)), strict=True):
            if quote:
                anchors = tuple(pair for pair in fact.anchors if pair[1] in "".join(quote.sentences))
                kept[id(fact)] = Fact(quote, fact.expires, anchors)
        return [
            replace(held, facts=tuple(kept[id(fact)] for fact in held.facts if id(fact) in kept))
            for held in conversations
        ]


def _bounded(conversations: list[Conversation]) -> tuple[Conversation, ...]:
    """The older ones lose their summaries, then their trails. One with facts stays for as long as they do."""
    kept: list[Conversation] = []
    summaries = trails = 0
    for age, held in enumerate(reversed(conversations)):
        summaries += bool(held.summary)
        trails += len(held.trail)
        if summaries > SUMMARIES:
            held = replace(held, summary=(), summary_expires=0.0)
        if trails > _TRAIL_CHARACTERS or age >= CONVERSATIONS:
            held = replace(held, trail="")
        if held.facts or held.summary or held.trail:
            kept.append(held)
    return tuple(reversed(kept))
