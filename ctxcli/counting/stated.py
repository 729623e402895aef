"""Compares the cost that a log states with the cost that ctx works out from its usage."""

from collections.abc import Iterable
from typing import NamedTuple

from ctxcli.core.currency import shown_currency
from ctxcli.core.errors import Warn
from ctxcli.counting.result import Bill

_TOLERANCE, _LEAST_USD = 0.02, 0.0001  # logs round their costs


class StatedCost(NamedTuple):
    id: str
    stated_usd: float
    own_usd: float
    is_session: bool = False  # the session's other files add to `own_usd`

    @property
    def differs(self) -> bool:
        """A session states its cost only when it is closed, so it may have spent more since."""
        gap = self.stated_usd - self.own_usd
        return (gap if self.is_session else abs(gap)) > max(_LEAST_USD, _TOLERANCE * self.stated_usd)


def stated_costs(bill: Bill, whole: bool) -> tuple[StatedCost, ...]:
    """Both figures for the requests that state a cost, and for the session if the bill has its `whole` time."""
    found = []
    if turns := [turn for turn in bill.turns if turn.usage.billed_usd is not None and turn.cost_usd is not None]:
        stated, own = sum(turn.usage.billed_usd or 0 for turn in turns), sum(turn.cost_usd or 0 for turn in turns)
        found.append(StatedCost(bill.id, stated, own))
    if bill.session and whole and not bill.totals.unpriced:
        found.append(StatedCost(bill.session.id, bill.session.stated_usd or 0, bill.totals.priced_usd, True))
    return tuple(found)


class CostDifferences:
    """Sums the conversations whose two costs differ, for one warning at the end."""

    def __init__(self) -> None:
        self._sessions: dict[str, StatedCost] = {}
        self._count, self._first, self._stated, self._own = 0, "", 0.0, 0.0

    def add(self, costs: Iterable[StatedCost]) -> None:
        for cost in costs:
            if not cost.is_session:
                self._compare(cost)
            elif (before := self._sessions.setdefault(cost.id, cost)) is not cost:
                stated = max(before.stated_usd, cost.stated_usd)
                self._sessions[cost.id] = cost._replace(stated_usd=stated, own_usd=before.own_usd + cost.own_usd)

    def _compare(self, cost: StatedCost) -> None:
        if cost.differs:
            self._count, self._first = self._count + 1, self._first or cost.id
            self._stated, self._own = self._stated + cost.stated_usd, self._own + cost.own_usd

    def report(self, warn: Warn) -> None:
        for session in self._sessions.values():
            self._compare(session)
        if self._count:
            which = self._first + (f" and {self._count - 1:,} more" if self._count > 1 else "")
            stated, own = (shown_currency().written(dollars, 4) for dollars in (self._stated, self._own))
            warn(
                f"{which}: the log states a cost of {stated}, but the usage in it comes to "
                f"{own}. Either it was billed at other prices, or some requests are not in these files."
            )
