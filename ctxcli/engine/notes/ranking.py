"""What the stages that score exchanges have in common."""

from collections.abc import Sequence

from ctxcli.engine.edits import Drop, Edit
from ctxcli.engine.items import tokens_of
from ctxcli.engine.view import View

SIZE_PENALTY = 0.3  # scores are divided by this power of the tokens: a long message must earn its room


def keep_best(view: View, scores: Sequence[float], reason: str) -> list[Edit]:
    """Keep the best-scoring of `view.old` that fit, in their order. Of equals, the newer wins."""
    sizes = [tokens_of(unit) for unit in view.old]
    room = sum(sizes) - view.excess
    dropped = []
    for index in sorted(range(len(sizes)), key=lambda i: (scores[i] / sizes[i] ** SIZE_PENALTY, i), reverse=True):
        if sizes[index] <= room:
            room -= sizes[index]
        else:
            dropped.append(index)
    return [Drop([item for index in sorted(dropped) for item in view.old[index]], reason)]
