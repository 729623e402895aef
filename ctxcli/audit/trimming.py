"""Prices trimming with replay's own code. Replay is slow, so a large input is sampled."""

import heapq
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import median_high
from typing import NamedTuple
from zlib import crc32

from ctxcli.audit.result import Trimming
from ctxcli.core.transcript import Heading, Transcript
from ctxcli.input.rereadable import Logs
from ctxcli.pricing import Catalog
from ctxcli.replaying.plan import Outline, Overview
from ctxcli.replaying.saving import TrimSaving, trim_saving

MOST_REPLAYED = 2000  # requests
_FEWEST_SAMPLED = 10  # conversations
_SHORT = 1024  # tokens; nobody needs to trim conversations that stay below this
_WORTH_TRIMMING = 0.02  # of the cost; a smaller saving is not worth anything that a trim may lose


class _Candidate(NamedTuple):
    priority: float
    id: str
    cost_usd: float
    outline: Outline
    unlogged: int


@dataclass
class Sample:
    """A priority sample (Duffield, Lund and Thorup, 2007): the dearer a conversation, the likelier it is in it."""

    _kept: list[_Candidate] = field(default_factory=list)  # a heap
    _requests: int = 0
    _threshold: float = 0.0  # the highest priority that was left out
    _offered: int = 0
    _offered_usd: float = 0.0

    def offer(self, id: str, cost_usd: float, outline: Outline, unlogged: int) -> None:
        """`unlogged` is the tokens that its requests were billed for beyond what the log holds."""
        self._offered, self._offered_usd = self._offered + 1, self._offered_usd + cost_usd
        chance = (crc32(b"%d %b" % (self._offered, outline.fingerprint)) + 1) / 2**32
        if (priority := cost_usd / chance) <= self._threshold:
            return
        heapq.heappush(self._kept, _Candidate(priority, id, cost_usd, outline, unlogged))
        self._requests += outline.turns
        while self._requests > MOST_REPLAYED and len(self._kept) > _FEWEST_SAMPLED:
            lowest = heapq.heappop(self._kept)
            self._threshold, self._requests = lowest.priority, self._requests - lowest.outline.turns

    def _weights(self) -> dict[str, float]:
        """How many like itself each conversation stands for. Their weighted costs add up to the whole."""
        cheap = [one for one in self._kept if one.cost_usd < self._threshold]
        rest = self._offered_usd - sum(one.cost_usd for one in self._kept if one.cost_usd >= self._threshold)
        return {one.id: 1.0 for one in self._kept} | {one.id: rest / len(cheap) / one.cost_usd for one in cheap}

    def price(self, logs: Logs, catalog: Catalog, model: str | None, spent_usd: float) -> Trimming | None:
        """The saving at the budget that `ctx replay` would choose, or None if it is too small."""
        weights = self._weights()
        outlines = (replace(one.outline, sent=round(one.outline.sent * weights[one.id])) for one in self._kept)
        budget = Overview(outlines).budget()
        if all(one.outline.peak <= max(budget, _SHORT) for one in self._kept):
            return None
        saved: dict[Heading, float] = {}
        total, needed, kept = 0.0, 0, 0
        job = partial(_replayed, weights, catalog, model, budget)
        for heading, one in filter(None, logs.each(job, "Pricing trimming", rows=1)):
            saved[heading] = one.saving_usd or 0
            total += weights[heading.id] * saved[heading]
            needed, kept = needed + one.facts_needed, kept + one.facts_kept
        if total <= _WORTH_TRIMMING * spent_usd:
            return None
        sampled = len(self._kept) if self._threshold else None
        best = max(saved, key=saved.__getitem__)
        unlogged = median_high(one.unlogged for one in self._kept)
        return Trimming(total, budget, unlogged if unlogged > _SHORT else 0, needed, kept, best, saved[best], sampled)


def _replayed(
    ids: Mapping[str, float], catalog: Catalog, model: str | None, budget: int, transcript: Transcript
) -> tuple[Heading, TrimSaving] | None:
    """None for a conversation that is not in the sample, or that the proxy has trimmed already."""
    if transcript.id not in ids or any(step.head.log.sent_tokens for steps in transcript.contexts for step in steps):
        return None
    return Heading.of(transcript), trim_saving(transcript, catalog, model, budget=budget)
