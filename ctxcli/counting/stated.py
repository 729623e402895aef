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
    origin: str | None = None  # as in `SessionCost`

    def plus(self, other: "StatedCost") -> "StatedCost":
        """Two parts of one session. Each states a running total."""
        stated, own = max(self.stated_usd, other.stated_usd), self.own_usd + other.own_usd
        return StatedCost(self.id, stated, own, True, self.origin or other.origin)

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
        id, stated_usd, origin = bill.session
        found.append(StatedCost(id, stated_usd or 0, bill.totals.priced_usd, True, origin))
    return tuple(found)


def _add_part(sessions: dict[str, StatedCost], key: str, part: StatedCost) -> None:
    sessions[key] = sessions[key].plus(part) if key in sessions else part


class CostDifferences:
    """Sums the conversations whose two costs differ, for one warning at the end."""

    def __init__(self) -> None:
        self._sessions: dict[str, StatedCost] = {}
        self._count, self._first, self._stated, self._own = 0, "", 0.0, 0.0

    def add(self, costs: Iterable[StatedCost]) -> None:
        for cost in costs:
            if cost.is_session:
                _add_part(self._sessions, cost.id, cost)
            else:
                self._compare(cost)

    def _compare(self, cost: StatedCost) -> None:
        if cost.differs:
            self._count, self._first = self._count + 1, self._first or cost.id
            self._stated, self._own = self._stated + cost.stated_usd, self._own + cost.own_usd

    def report(self, warn: Warn) -> None:
        with_forks: dict[str, StatedCost] = {}
        for session in self._sessions.values():
            _add_part(with_forks, session.origin or session.id, session)
        for session in with_forks.values():
            self._compare(session)
        if self._count:
            which = self._first + (f" and {self._count - 1:,} more" if self._count > 1 else "")
            stated, own = (shown_currency().written(dollars, 4) for dollars in (self._stated, self._own))
            warn(
                f"{which}: the log states a cost of {stated}, but the usage in it comes to "
                f"{own}. Either it was billed at other prices, or some requests are not in these files."
            )
