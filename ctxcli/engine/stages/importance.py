import math
from dataclasses import dataclass

from ctxcli.engine.edits import Edit
from ctxcli.engine.notes.ranking import keep_best
from ctxcli.engine.stage import Stage, option
from ctxcli.engine.view import View

_ESSENTIAL = 20  # how many times as much an anchor, or a value that the user gave first, is worth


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
        essential = catalogue.essential_positions()
        scores = []
        for index, group in enumerate(view.old):
            worth = math.exp(max([catalogue.best_score(item.position) for item in group]))
            worth *= _ESSENTIAL if any(item.position in essential for item in group) else 1
            priorities = [p for item in group for m in item.step.messages if (p := m.log.priority) is not None]
            boost = 2 ** max(-20, min(20, max(priorities))) if priorities else 1
            scores.append(worth * boost * (1 - self.decay * (1 - index / len(view.old))))
        return keep_best(view, scores, "less important than what was kept")
