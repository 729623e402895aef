"""Which rows no other beats, and which one to ship, if any."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ctxcli.replaying.rows import Row

GOOD_RETENTION = 0.95
_NEAR_TIE = 0.01
_MOST = 0.5
_CLEARLY_MORE = 0.1  # of the user's words
_A_LITTLE_MORE = 0.15  # of the untrimmed cost
_LEAST_SAVING = 0.01


@dataclass(frozen=True)
class Recommendation:
    """Rows are given by their indexes."""

    priced: bool  # otherwise tokens sent stand in for cost
    unbeaten: tuple[int, ...]
    dearer: tuple[int, ...]  # they send fewer tokens than not trimming, and cost more
    best: int | None  # the row to ship; None if not trimming is better, or if no row fits its budget
    within_budget: int | None  # the row to ship if requests must be trimmed
    reason: str  # for `best`, or for there being none
    harmful: bool  # `within_budget` is worse than not trimming, so that scripts must not be handed it


def expense(rows: Sequence[Row]) -> Callable[[Row], float]:
    """What rows are compared by: net cost, or tokens sent if any price is unknown."""
    if all(row.net_cost_usd is not None for row in rows):
        return lambda row: round(row.net_cost_usd or 0, 10)
    return lambda row: row.input_tokens


def worth_trimming(row: Row, none: Row) -> bool:
    """Whether the row saves anything, or the window forces a trim."""
    spent = expense([row, none])
    return row.overflows < none.overflows or spent(row) < (1 - _LEAST_SAVING) * spent(none)


def forgetful(row: Row, rivals: Sequence[Row], none: Row) -> bool:
    """Whether the row forgets most of what the user said, when a rival or not trimming keeps it for a little more."""
    if row.user_kept >= _MOST:
        return False
    spent = expense([row, none, *rivals])
    affordable = (rival for rival in (none, *rivals) if spent(rival) <= spent(row) + _A_LITTLE_MORE * spent(none))
    return any(r.user_kept >= row.user_kept + _CLEARLY_MORE and r.overflows <= row.overflows for r in affordable)


def harmful(row: Row, none: Row) -> bool:
    """Whether the row costs more than not trimming, or forgets the user to save little, with no window forcing it."""
    spent = expense([row, none])
    return not none.overflows and (spent(row) > spent(none) or forgetful(row, [], none))


def recommend(rows: Sequence[Row]) -> Recommendation:
    """`rows[0]` is no trimming. An overflowing request fails, so a row cannot beat one that has fewer of them."""
    spent, none = expense(rows), rows[0]
    scores = [(spent(row), -row.facts_kept, row.overflows) for row in rows]
    unbeaten = tuple(
        index
        for index, score in enumerate(scores)
        if not any(other != score and all(a <= b for a, b in zip(other, score, strict=True)) for other in scores)
    )
    dearer = (i for i, row in enumerate(rows) if row.input_tokens < none.input_tokens and spent(row) > spent(none))
    priced = all(row.net_cost_usd is not None for row in rows)
    best, within_budget, reason = _choose(rows)
    worse = best is None and (within_budget is None or harmful(rows[within_budget], none))
    return Recommendation(priced, unbeaten, tuple(dearer), best, within_budget, reason, worse)


def _choose(rows: Sequence[Row]) -> tuple[int | None, int | None, str]:
    none, usable = rows[0], [row for row in rows if row.trims and not row.budget_too_small]
    if not usable:
        return None, None, "the budget is too small" if len(rows) > 1 else "no strategy was tried"
    soundest = min((row.overflows, -row.expectations_met) for row in usable)
    usable = [row for row in usable if (row.overflows, -row.expectations_met) == soundest]
    saving = [row for row in usable if worth_trimming(row, none)]
    keeping = [row for row in saving if none.overflows or row.retention is None or row.retention >= _MOST]
    if good := [row for row in keeping if not forgetful(row, keeping, none)]:
        best, reason = _cheapest_good(good, rows)
        if _cheapest_good(keeping, rows)[0] != best:
            reason = f"of the rows that keep enough of what the user said, {reason}"
        return best, best, reason
    trimming_anyway = Row(**none.rounded("cost_usd", "input_tokens"), overflows=none.requests + 1)
    fallback, _ = _cheapest_good([row for row in usable if not forgetful(row, usable, trimming_anyway)], rows)
    if not saving:
        again = ", once it fetches again what it dropped" * any(row.refetch_cost_usd for row in usable)
        return None, fallback, f"no strategy costs clearly less than sending everything{again}"
    lost = "what the user said, to save little" if keeping else "the facts that later turns needed"
    return None, fallback, f"the strategies that cost less forget most of {lost}"


def _cheapest_good(among: Sequence[Row], rows: Sequence[Row]) -> tuple[int, str]:
    spent, most = expense(rows), max(row.retention or 0 for row in among)
    if not rows[0].facts_needed:
        enough, reason = 0.0, "it is the cheapest, but no turn needed an earlier fact, so retention is untested"
    elif most >= GOOD_RETENTION:
        enough, reason = GOOD_RETENTION, f"it is the cheapest with at least {GOOD_RETENTION:.0%} of the needed facts"
    else:
        enough = most - _NEAR_TIE
        reason = (
            f"no saving keeps {GOOD_RETENTION:.0%} of the needed facts; of those that come closest, this costs least"
        )
    good = (row for row in among if (row.retention or 0) >= enough)
    best = min(good, key=lambda row: (spent(row), -row.facts_kept, -row.user_kept, not row.stable))
    return next(index for index, row in enumerate(rows) if row is best), reason
