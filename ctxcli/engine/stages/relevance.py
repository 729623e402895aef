"""Stages that keep the best exchanges as messages: by their lasting worth, or by their bearing on the question."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from ctxcli.engine.edits import Drop, Edit
from ctxcli.engine.items import ItemGroup, tokens_of
from ctxcli.engine.notes.terms import has_keyword
from ctxcli.engine.notes.writing import matches
from ctxcli.engine.pick import Candidate, pick
from ctxcli.engine.stage import Stage, option
from ctxcli.engine.view import View

_SIZE_PENALTY = 0.3  # scores are divided by this power of the tokens: a long message must earn its room


@dataclass(frozen=True)
class Importance(Stage):
    """Scores each exchange by its best sentence, as notes do, so that new facts and the user's words rank above small
    talk and thanks. It weighs that by age, size and the log's `priority`, and keeps the best that fit, in their order.

    It drops from the middle of the history, so it breaks the prompt cache whenever it acts.
    """

    name = "importance"
    decay: float = option(0.5, "share of its score that the oldest exchange loses to age", most=1)

    def edits(self, view: View) -> list[Edit]:
        if view.excess <= 0:
            return []
        catalogue = view.history.catalogue(view.settings.anchors)
        scores = []
        for index, group in enumerate(view.old):
            worth = max([catalogue.worth(item.position) for item in group])
            priorities = [p for item in group for m in item.step.messages if (p := m.log.priority) is not None]
            boost = 2 ** max(-20, min(20, max(priorities))) if priorities else 1
            scores.append(worth * boost * (1 - self.decay * (1 - (index + 1) / len(view.old))))
        return keep_best(view, scores, "less important than what was kept")


def keep_best(view: View, scores: Sequence[float], reason: str) -> list[Edit]:
    """Drop all of `view.old` but the best-scoring that fit. Of equals, the newer wins."""
    sizes = [tokens_of(unit) for unit in view.old]
    candidates = [Candidate(n, size, scores[n] * size ** (1 - _SIZE_PENALTY)) for n, size in enumerate(sizes)]
    kept = set(pick(reversed(candidates), sum(sizes) - view.excess))
    return [Drop([item for n, unit in enumerate(view.old) if n not in kept for item in unit], reason)]


@dataclass(frozen=True)
class Relevance(Stage):
    """Keeps what bears on the current question (or --query), by BM25 over messages and their neighbours. With intents
    in ctx.toml or in the log's `intent` field, keeps the current intent's exchanges.

    What it keeps changes with each question, which breaks the prompt cache. With --stable, the history is cut by age
    instead, and what bears on the question goes in a note just before it.
    """

    name = "relevance"
    recalls = True

    def edits(self, view: View) -> list[Edit]:
        if view.settings.stable:
            return []
        intents, current = _intents(view)
        off_topic = [current is not None and intents.get(unit[0].position) not in (None, current) for unit in view.old]
        if view.excess <= 0:
            dropped = [item for unit, off in zip(view.old, off_topic, strict=True) if off for item in unit]
            return [Drop(dropped, f"not about {current}")]
        messages = view.history.catalogue(view.settings.anchors).messages
        by_position: dict[int, float] = defaultdict(float)
        for document, score in matches(view).scores.items():
            by_position[messages[document].position] += score
        scores = [sum([by_position.get(item.position, 0.0) for item in unit]) for unit in view.old]
        if current is not None:
            lead = 10 * (max(scores, default=0) + 1)
            on_topic = [intents.get(unit[0].position) == current for unit in view.old]
            scores = [score + lead * on for score, on in zip(scores, on_topic, strict=True)]
        return keep_best(view, scores, "bears less on the question than what was kept")


def _intents(view: View) -> tuple[dict[int, str], str | None]:
    """The intent at each position, and the current one. An exchange that names none continues the one before."""
    settings = view.settings
    if not settings.intents and not any(item.head.log.intent for item in view.dialogue):
        return {}, None
    labels = [_stated_intent(view, exchange) for exchange in view.exchanges]
    if settings.labeller and settings.intents:
        unknown = [index for index, label in enumerate(labels) if label is None]
        texts = [view.exchanges[index][0].head.text for index in unknown]
        for index, label in zip(unknown, settings.labeller.label(texts, list(settings.intents)), strict=True):
            labels[index] = label
    intents: dict[int, str] = {}
    current = None
    for exchange, label in zip(view.exchanges, labels, strict=True):
        if current := label or current:
            intents.update((item.position, current) for item in exchange)
    return intents, (settings.query and _by_keyword(view, settings.query)) or current


def _stated_intent(view: View, exchange: ItemGroup) -> str | None:
    logged = next((item.head.log.intent for item in exchange if item.head.log.intent), None)
    return logged or _by_keyword(view, exchange[0].head.text)


def _by_keyword(view: View, text: str) -> str | None:
    hits = {
        name: sum(view.memo.once(has_keyword, text, keyword) for keyword in keywords)
        for name, keywords in view.settings.intents.items()
    }
    return max(hits, key=hits.__getitem__) if any(hits.values()) else None
