"""The one way in which ctx chooses within a budget: by value per token."""

import heapq
import math
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar

T = TypeVar("T")

MUST_STAY = math.inf  # the value of a candidate that goes before all others
_NEARLY_FULL, _MOST_MISFITS = 60, 20  # with so few tokens left, so many candidates may fail to fit before it stops


@dataclass(slots=True, eq=False)
class Candidate(Generic[T]):
    item: T
    cost: int  # in tokens
    value: float
    # The candidates that it cannot be shown without. A function, since few candidates come near enough to need it.
    requires: Callable[[], Iterable["Candidate[T]"]] = tuple
    terms: Mapping[str, float] = field(default_factory=dict)  # weighted; it loses value as others cover them


def pick(candidates: Iterable[Candidate[T]], budget: int, covered: Iterable[str] = ()) -> list[T]:
    """Return the items of the best candidates that fit in `budget` tokens, best first.

    A candidate is taken together with all that it requires, or not at all, and is ranked by their joint value per
    token. Of equals, the first wins. `covered` holds the terms that the request shows already.
    """
    return [member.item for group in pick_groups(candidates, budget, covered) for member in group]


def pick_groups(
    candidates: Iterable[Candidate[T]], budget: int, covered: Iterable[str] = ()
) -> list[list[Candidate[T]]]:
    """Return what `pick` takes, step by step. No group requires a later one, so the last ones can be left out."""
    queue = [(-each.value / (each.cost or 1), place, each) for place, each in enumerate(candidates)]
    heapq.heapify(queue)
    groups, said, misfits = [], set(covered), 0
    chosen: set[Candidate[T]] = set()
    while queue and misfits < _MOST_MISFITS:
        _, place, candidate = heapq.heappop(queue)
        if candidate.cost > budget or candidate in chosen:
            continue
        if not (group := with_required(candidate, chosen, budget)):
            misfits += budget < _NEARLY_FULL
            continue
        cost = sum([member.cost for member in group])
        density = sum([member.value * _freshness(member.terms, said) for member in group]) / (cost or 1)
        if queue and density < -queue[0][0]:
            heapq.heappush(queue, (-density, place, candidate))
            continue
        budget -= cost
        groups.append(group)
        chosen.update(group)
        said.update(*[member.terms for member in group])
    return groups


def with_required(candidate: Candidate[T], chosen: Container[Candidate[T]], budget: int) -> list[Candidate[T]]:
    """Return the candidate and the unchosen ones that it requires, directly or not; none if they exceed the budget."""
    group, seen = [candidate], {candidate}
    for member in group:  # it grows as it is read
        if (budget := budget - member.cost) < 0:
            return []
        for required in member.requires():
            if required not in seen and required not in chosen:
                seen.add(required)
                group.append(required)
    return group


def _freshness(terms: Mapping[str, float], said: Container[str]) -> float:
    """A factor of a candidate's value: 1 if all its terms are new, and less the more of them were said."""
    unsaid = sum([weight for term, weight in terms.items() if term not in said])
    return math.sqrt((unsaid + 0.1) / (sum(terms.values()) + 0.1))
