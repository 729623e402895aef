"""Bills each request of a conversation: as recorded where the log says, else as counted."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from ctxcli.core.currency import shown_currency
from ctxcli.core.errors import Warn
from ctxcli.core.transcript import Step, Transcript, is_turn
from ctxcli.core.usage import Usage
from ctxcli.counting.result import Bill, Charge, Shares, Turn
from ctxcli.pricing import Catalog, Model, cache_for, cache_warning
from ctxcli.pricing.cache import caches_unasked, is_silent_on_cache
from ctxcli.pricing.rates import Cost
from ctxcli.tokens import Calibration, Meter, calibrate, is_exact, meter_for, requests_in

_COLUMN = {"system": 0, "developer": 0, "user": 1, "assistant": 2, "tool": 3}
_INPUT_BUCKETS = ("plain_input", "cache_read", "cache_write", "cache_write_long")
_NO_SHARES = Shares()
_WORTH_CACHING = 1024  # repeated tokens

_CACHE_LEFT_OUT = (
    "the usage does not say how much input was cached, so all of it is priced as new, although the provider's cache is"
    " always on. Log the cached tokens for the exact bill; ctx audit and ctx replay simulate them"
)
_CACHE_GUESSED = (
    "the usage does not say how much input was cached, so the provider's automatic cache is simulated over the"
    " recorded tokens, and costs are estimates. Log the cached tokens for the exact bill"
)

_TOLERANCE, _LEAST_USD = 0.02, 0.0001  # logs round their costs


class Billing:
    """One conversation on one model. Nothing is tokenized until a figure needs it."""

    def __init__(
        self,
        transcript: Transcript,
        catalog: Catalog,
        name: str | None,
        cache: str = "auto",
        recount: bool = False,
        guess_cache: bool = False,
    ) -> None:
        """`guess_cache` simulates a cache that is always on, where the recorded usage does not say what it served."""
        self.transcript, self.model = transcript, catalog.model_for(transcript, name)
        self.cache = cache_for(cache, self.model, transcript, lambda steps: self.meter.request(steps))
        self.warnings = dict.fromkeys(filter(None, [self.model.warning]))
        self.warnings.update(dict.fromkeys(() if recount else transcript.usage_warnings))
        self._cache_off, self._cache_warning = cache == "off", cache_warning(cache, self.model)
        self._catalog, self._named, self._recount = catalog, bool(name), recount
        simulated = {} if recount or not self.cache else dict(self._simulate_cache())
        self.with_simulated_cache = simulated if guess_cache else {}  # the usage of each reply that it changes
        if simulated:
            self.warnings[_CACHE_GUESSED if guess_cache else _CACHE_LEFT_OUT] = None

    @cached_property
    def meter(self) -> Meter:
        return meter_for(self.model, self.transcript.envelope)

    @cached_property
    def calibration(self) -> Calibration:
        if self._recount:
            return Calibration()
        own = self._catalog.model_for(self.transcript) if self._named else self.model
        if own.assumed or own.family[:2] == self.model.family[:2]:
            return calibrate(self.transcript, self.meter)
        # Another model's usage says nothing of this one's tokenizer, but it still shows what the log leaves out.
        return Calibration(1.0, calibrate(self.transcript, meter_for(own, self.transcript.envelope)).hidden_tokens)

    @cached_property
    def exact(self) -> bool:
        return is_exact(self.transcript, self.meter)

    @cached_property
    def all_recorded(self) -> bool:
        steps = (step for steps in self.transcript.contexts for step in steps)
        return not self._recount and all(step.head.log.usage for step in steps if is_turn(step))

    def bare_turns(self) -> list[Turn]:
        """The turns without their shares, which takes no tokenizer where all are recorded."""
        if not self.all_recorded:
            return list(self.turns(with_shares=False))
        replies = (
            (step, usage, _time_of(steps, position))
            for steps in self.transcript.contexts
            for position, step in enumerate(steps)
            if is_turn(step) and (usage := step.head.log.usage)
        )
        return [self._turn(number, *reply) for number, reply in enumerate(replies, 1)]

    def turns(self, with_shares: bool = True) -> Iterator[Turn]:
        number, before = 0, self.transcript.steps[:0]
        tools, model = None, None
        for steps, envelope in zip(self.transcript.contexts, self.transcript.envelopes, strict=True):
            # Tools come first in the prompt, so nothing is shared once they change.
            aside = is_side_request(steps)
            shared = self._shared_start(before, steps) if envelope.tools == tools and not aside else 0
            restarted = bool(before) and not aside
            by_role, summed, previous = [0, 0, 0, 0], 0, None
            for reply, position, tokens in requests_in(steps, self.meter):
                log, at = reply.messages[0].log, _time_of(steps, position)
                if log.prompt_edit:  # only the tools come before it
                    shared, restarted = self._billed(self.meter.request(())), True
                reusable = 0 if log.model and model and log.model != model and not self._named else shared
                model = log.model or model
                added, previous = () if previous is None else steps[previous:position], position
                if log.usage and (aside or not self._recount):
                    usage = log.usage
                    if self.cache:
                        self.cache.send_sharing(reusable, usage.input_tokens, at)
                elif log.sent_tokens and not self._recount:  # a request that shrank was cut, and lost the cache
                    grew = self._billed(log.sent_tokens) >= shared
                    usage = self._counted(reply, log.sent_tokens, reusable if grew else 0, at, added)
                else:
                    usage = self._counted(reply, tokens, reusable, at, added)
                sent, shares = usage.input_tokens, _NO_SHARES
                if with_shares:
                    self._add_roles(by_role, steps[summed:position])
                    shares, summed = self._shares(by_role, tokens, sent), position
                number += 1
                yield self._turn(number, reply, usage, at, min(shared, sent), restarted, shares)
                shared, restarted = sent, False
            if number and not aside:
                before, tools = steps, envelope.tools

    def _simulate_cache(self) -> Iterator[tuple[Step, Usage]]:
        """Each reply whose usage the cache changes. Only a context that replaces another takes the tokenizer."""
        transcript = self.transcript
        if not (is_silent_on_cache(transcript) and (cache := cache_for("auto", self.model, transcript))):
            return
        before, tools, last_model = transcript.steps[:0], None, None
        for steps, envelope in zip(transcript.contexts, transcript.envelopes, strict=True):
            if is_side_request(steps):
                continue
            shared = self._shared_start(before, steps) if envelope.tools == tools else 0
            if shared and transcript.shape == "request":  # it was logged whole, so no unlogged prompt comes first
                shared -= self.calibration.hidden_tokens
            for position, step in enumerate(steps):
                if not (is_turn(step) and (usage := step.head.log.usage)) or usage.summed:
                    continue
                model, sent = self._model_of(step), usage.input_tokens
                # A request that is smaller than the one before was cut, and so starts differently.
                is_new = step.head.log.prompt_edit or model.name != last_model or sent < shared
                split = cache.send_sharing(0 if is_new else shared, sent, _time_of(steps, position))
                shared, last_model, before, tools = sent, model.name, steps, envelope.tools
                has_media = any(unit.startswith("input_") for unit, _ in usage.units)  # they have their own rates
                if split.plain_input < sent and caches_unasked(model) and not has_media:
                    buckets = {name: getattr(split, name) for name in _INPUT_BUCKETS}
                    yield step, replace(usage, **buckets, estimated=True)

    def _model_of(self, reply: Step) -> Model:
        """A conversation can change model part of the way through."""
        name = reply.head.log.model
        return self._catalog.model(name) if name and not self._named else self.model

    def shares_now(self) -> Shares:
        by_role, steps = [0, 0, 0, 0], self.transcript.steps
        self._add_roles(by_role, steps)
        tokens = self.meter.request(steps)
        return self._shares(by_role, tokens, self._billed(tokens))

    def _billed(self, tokens: int) -> int:
        return round(tokens * self.calibration.scale) + self.calibration.hidden_tokens

    def _counted(self, reply: Step, tokens: int, shared: int, at: float | None, added: Sequence[Step]) -> Usage:
        sent, output = self._billed(tokens), round(self.meter.reply(reply) * self.calibration.scale)
        recorded = reply.messages[0].log.usage
        terms = recorded.terms if recorded else self.transcript.envelope.price_terms
        if self._cache_warning and shared >= _WORTH_CACHING:
            self.warnings[self._cache_warning] = None
        if self.cache is None:
            return Usage(sent, output=output, terms=terms)
        split = self.cache.send_sharing(shared, sent, at, added)
        return Usage(
            split.plain_input, split.cache_read, split.cache_write, split.cache_write_long, output, terms=terms
        )

    def _turn(
        self,
        number: int,
        reply: Step,
        usage: Usage,
        at: float | None,
        resent: int = 0,
        restarted: bool = False,
        shares: Shares = _NO_SHARES,
    ) -> Turn:
        log, model = reply.messages[0].log, self._model_of(reply)
        recorded, usage = usage is log.usage, self.with_simulated_cache.get(reply, usage)
        if usage.billed_amount and (per_dollar := self._catalog.per_dollar(usage.billed_currency)):
            usage = replace(usage, billed_usd=usage.billed_amount / per_dollar)
        charges = charges_of(usage, model, at, self._catalog, self.warnings, trust_log=not self._named)
        if recorded and self._cache_off and usage.plain_input < usage.input_tokens:
            self.warnings["--cache off does not change recorded usage; add --recount to price it with no cache"] = None
        return Turn(
            number, usage, charges, recorded, at, log.latency, resent, restarted, shares, 1, log.agent, log.branch
        )

    def _shared_start(self, before: Sequence[Step], steps: Sequence[Step]) -> int:
        """The tokens that a context takes over from the one that it replaced."""
        same = 0
        for old, new in zip(before, steps, strict=False):
            if [(m.role, m.texts, m.calls) for m in old.messages] != [(m.role, m.texts, m.calls) for m in new.messages]:
                break
            same += 1
        return self._billed(self.meter.request(steps[:same])) if before else 0

    def _add_roles(self, by_role: list[int], steps: Sequence[Step]) -> None:
        for step, sizes in zip(steps, self.meter.steps(steps), strict=True):
            by_role[_COLUMN[step.messages[0].role]] += sizes[0]
            if len(sizes) > 1:
                by_role[3] += sum(sizes) - sizes[0]

    def _shares(self, by_role: list[int], tokens: int, sent: int) -> Shares:
        """Splits what was billed in the proportions of what was counted."""
        logged = min(sent, round(tokens * self.calibration.scale))
        if logged == tokens:
            system, user, assistant, tool = by_role
        else:
            system, user, assistant, tool = (size * logged // tokens for size in by_role)
        return Shares(system, user, assistant, tool, logged - system - user - assistant - tool, sent - logged)


def is_side_request(context: Sequence[Step]) -> bool:
    """Whether this is a request outside the conversation, such as a compaction, of which the log has only the usage."""
    return len(context) == 1 and context[0].head.is_empty and context[0].head.log.usage is not None


def _time_of(steps: Sequence[Step], position: int) -> float | None:
    """When the request that this step answers was made."""
    return steps[position].head.log.timestamp or (steps[position - 1].messages[-1].log.timestamp if position else None)


def charges_of(
    usage: Usage, model: Model, at: float | None, catalog: Catalog, warnings: dict[str, None], trust_log: bool
) -> tuple[Charge, ...]:
    """The request's own pass, then those of `usage.iterations`. Adds what the user should know to `warnings`.

    With `trust_log`, a cost that the log records stands in for an unknown price.
    """
    own = _charge(usage, model, at, warnings)
    if own.cost is None and trust_log and usage.billed_usd is not None:
        return (own._replace(cost=Cost(other=usage.billed_usd)),)
    if not usage.iterations:
        return (own,)
    return own, *(
        _charge(more, catalog.model(name) if name else model, at, warnings) for name, more in usage.iterations
    )


def _charge(usage: Usage, model: Model, at: float | None, warnings: dict[str, None]) -> Charge:
    if usage.free:
        return Charge(model.name, usage, Cost())
    if model.warning:
        warnings[model.warning] = None
    if (period := model.period(usage.terms, at)) is None:
        return Charge(model.name, usage, None)
    rates = period.tier(0 if usage.summed else usage.input_tokens)
    for term in period.unlisted:
        warnings[f"no {term!r} rate is known for {model.name} on that date, so its standard rate is used"] = None
    if not usage.units:
        return Charge(model.name, usage, rates.cost(usage))
    if model.family.maker == "google" and model.family.version < 3:  # a prompt's searches are billed as one
        units = tuple((unit, 1 if unit == "web_searches" else amount) for unit, amount in usage.units)
        usage = replace(usage, units=units)
    for unit in (unpriced := rates.unpriced(usage)):
        warnings[f"{unit!r} has no known price on {model.name}, and is left out: the cost is incomplete"] = None
    return Charge(model.name, usage, rates.cost(usage), bool(unpriced))


class Workload(NamedTuple):
    """The requests of some conversations on one model: how many, the largest, and their cost."""

    requests: int = 0
    peak_tokens: int = 0
    cost_usd: float = 0.0

    def plus(self, other: "Workload") -> "Workload":
        peak = max(self.peak_tokens, other.peak_tokens)
        return Workload(self.requests + other.requests, peak, self.cost_usd + other.cost_usd)

    @property
    def cost_per_request(self) -> float:
        return round(self.cost_usd / max(1, self.requests), 10)


def workloads(names: list[str], catalog: Catalog, cache: str, recount: bool, transcript: Transcript) -> list[Workload]:
    """The conversation's workload on each of the named models, all of which have prices."""
    return [_workload(Billing(transcript, catalog, name, cache, recount)) for name in names]


def _workload(billing: Billing) -> Workload:
    turns = billing.bare_turns()
    peak = max((turn.request_tokens for turn in turns), default=0)
    steps = billing.transcript.steps
    if turns and steps and steps[-1].messages[-1].role == "assistant":
        return Workload(len(turns), peak, sum(turn.cost_usd or 0 for turn in turns))
    waiting = sum(billing.shares_now())  # the request that is still to be answered
    costs = [turn.cost_usd for turn in turns] or [billing.model.cost(Usage(waiting))]
    return Workload(len(costs), max(peak, waiting), sum(cost or 0 for cost in costs))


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
