"""Counts every conversation of the input. The job for one of them can be sent to another process."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain

from ctxcli.core.errors import Warn, WarnOnce
from ctxcli.core.transcript import Heading, Transcript
from ctxcli.counting.billing import Billing, CostDifferences, StatedCost, stated_costs
from ctxcli.counting.conversation import bill_of, full_count
from ctxcli.counting.groups import Group, Spend, TimeSpan, grouped
from ctxcli.counting.quick_sums import bill_of_ledger, map_ledgers
from ctxcli.counting.result import Bill, Count, Totals
from ctxcli.formats.apps.ledger import AgentLedger
from ctxcli.input.batch import Source, each
from ctxcli.input.repeats import BilledResponses
from ctxcli.pricing import Catalog


@dataclass(frozen=True, slots=True)
class Counted:
    """One conversation on one model, with no more than the report needs."""

    heading: Heading
    model: str
    assumed: bool
    totals: Totals
    warnings: tuple[str, ...]
    spends: dict[Group, Spend]
    undated: int  # requests left out because the span has bounds and they have no time
    excess: str = ""  # how it goes over --fail-over
    count: Count | None = None
    stated: tuple[StatedCost, ...] = ()


@dataclass(frozen=True)
class CountJob:
    catalog: Catalog
    models: tuple[str | None, ...] = (None,)
    cache: str = "auto"
    recount: bool = False
    fail_over: int | None = None
    span: TimeSpan = field(default_factory=TimeSpan)
    keys: tuple[str, ...] = ()  # to group by
    sums_only: bool = False
    with_largest: bool = True  # only tables and pages name the largest messages

    @property
    def needs_messages(self) -> bool:
        """Whether recorded usage alone would not answer it."""
        return not self.sums_only or self.recount or self.fail_over is not None or self.cache == "off"

    def __call__(self, transcript: Transcript) -> list[Counted]:
        return [self._on(transcript, name) for name in self.models]

    def on_ledger(self, agent: str, ledger: AgentLedger) -> list[Counted]:
        return [self._summed(bill_of_ledger(agent, ledger, self.catalog, name, self.span)) for name in self.models]

    def _summed(self, bill: Bill, excess: str = "", count: Count | None = None) -> Counted:
        spends = grouped(bill, self.keys, self.span) if self.keys else {}
        as_logged = self.models == (None,) and not self.recount
        stated = stated_costs(bill, whole=not self.span.bounded) if as_logged else ()
        names = bill.heading, bill.model.name, bill.model.assumed
        return Counted(*names, bill.totals, bill.warnings, spends, bill.undated, excess, count, stated)

    def _on(self, transcript: Transcript, name: str | None) -> Counted:
        billing = Billing(transcript, self.catalog, name, self.cache, self.recount)
        if self.sums_only and self.fail_over is None:
            return self._summed(bill_of(billing, billing.bare_turns(), self.span))
        count = full_count(billing, self.span, self.with_largest)
        return self._summed(count, self._excess(count), None if self.sums_only else count)

    def _excess(self, count: Count) -> str:
        if (limit := self.fail_over) is None or count.peak_tokens <= limit:
            return ""
        turn = next((turn for turn in count.turns if turn.request_tokens > limit), None)
        what = f"turn {turn.number} sent {turn.usage.input_tokens:,}" if turn else f"it is {count.context_tokens:,}"
        return f"{count.id}: {what} tokens on {count.model.name}, which is over --fail-over {limit:,}"


def count_logs(job: CountJob, source: Source, warn: Warn) -> Iterator[list[Counted]]:
    """Each conversation that has a request within the job's span, on each model."""
    notices, differences, billed = Notices(job.span, warn), CostDifferences(), BilledResponses()
    done, repeated = ({}, 0) if job.needs_messages else map_ledgers(job.on_ledger, source, billed)
    rest = each(job, replace(source, done=frozenset(done)), warn, effort=len(job.models), billed=billed)
    for on_models in chain(done.values(), rest):
        notices.add((warning for counted in on_models for warning in counted.warnings), on_models[0].undated)
        differences.add(on_models[0].stated)
        if notices.keeps(on_models[0].totals.turns):
            yield on_models
    if repeated:
        warn(f"billed {repeated:,} response{'s' * (repeated > 1)} only in the first of the files that repeat them")
    differences.report(warn)
    notices.close()


class Notices:
    """Says each warning about the conversations once, and at the end what the span left out."""

    def __init__(self, span: TimeSpan, warn: Warn) -> None:
        self._span, self._warn = span, warn
        self._warn_once = WarnOnce(warn)
        self._undated = self._kept = 0

    def add(self, warnings: Iterable[str], undated: int) -> None:
        self._undated += undated
        for warning in warnings:
            self._warn_once(warning)

    def keeps(self, requests: int) -> bool:
        """Whether a conversation with this many requests in the span belongs in the report."""
        self._kept += requests
        return bool(requests) or not self._span.bounded

    def close(self) -> None:
        if self._undated:
            self._warn(f"--since and --until left out the requests that have no timestamp: {self._undated:,}")
        if self._span.bounded and not self._kept:
            self._warn("no request was made in the time that --since and --until select")
