"""The one way in which ctx chooses within a budget: by value per token."""

import heapq
import math
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar

T = TypeVar("T")

MUST_STAY = math.inf  # the value of a candidate that goes before all others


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
    queue = [(-each.value / max(1, each.cost), place, each) for place, each in enumerate(candidates)]
    heapq.heapify(queue)
    chosen: dict[Candidate[T], None] = {}
    said = set(covered)
    while queue:
        _, place, candidate = heapq.heappop(queue)
        if candidate.cost > budget or candidate in chosen or not (group := with_required(candidate, chosen, budget)):
            continue
        cost = sum([member.cost for member in group])
        density = sum([member.value * _freshness(member.terms, said) for member in group]) / max(1, cost)
        if queue and density < -queue[0][0]:
            heapq.heappush(queue, (-density, place, candidate))
            continue
        budget -= cost
        for member in group:
            chosen[member] = None
            said.update(member.terms)
    return [candidate.item for candidate in chosen]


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
