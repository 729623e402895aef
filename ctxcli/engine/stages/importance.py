from collections.abc import Sequence
from dataclasses import dataclass

from ctxcli.engine.edits import Drop, Edit
from ctxcli.engine.items import tokens_of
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
