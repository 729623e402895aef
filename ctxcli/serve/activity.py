"""What the proxy reports: a line for each request, and the totals as a sentence, as JSON and for Prometheus."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from http import HTTPStatus
from time import monotonic, time

from prometheus_client import CollectorRegistry, Histogram, Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from ctxcli.core.errors import Warn, WarnOnce
from ctxcli.core.transcript import Json
from ctxcli.report.figures import counted, decimals, money, percent
from ctxcli.serve.apis import Body, Route
from ctxcli.serve.ledger import Bill
from ctxcli.serve.service import Trimmed

_WITHOUT_DIGITS = str.maketrans("", "", "0123456789,")
_TOTALS = {
    "requests": "Requests answered.",
    "trimmed": "Requests that a trim changed.",
    "cuts": "Requests from which more was removed than from the one before.",
    "failures": "Requests that could not be trimmed.",
    "unlogged": "Requests that are missing from the log.",
    "unpriced": "Requests whose cost is unknown, and is left out.",
    "estimated": "Requests whose reply had no usage, so that only their input is priced.",
    "tokens_before": "Input tokens before trimming.",
    "tokens": "Input tokens after trimming.",
    "cost_usd": "Dollars that the trimmed requests cost.",
    "untrimmed_cost_usd": "Dollars that the requests would have cost untrimmed.",
}


@dataclass(slots=True)
class Exchange:
    """One request and its reply. It holds no header and no query string, which is where keys are."""

    method: str
    path: str
    route: Route | None = None
    body: Body = field(default=Body(b""))
    trimmed: Trimmed = field(default_factory=Trimmed)
    sent: bytes | None = None  # the body that went to the upstream, unless that was the original
    bill: Bill | None = None
    status: int | None = None
    forwarded: bool = False
    settled: bool = False  # it has been priced, logged and remembered
    complete: bool = False  # all of the reply has come from the upstream
    notes: list[str] = field(default_factory=list)
    trim_seconds: float = 0
    at: float = field(default_factory=time)
    started: float = field(default_factory=monotonic)

    @property
    def milliseconds(self) -> int:
        return round(1000 * (monotonic() - self.started))


class Activity:
    """Keeps the totals, and gives each line and warning to `tell`."""

    def __init__(self, tell: Warn, shadow: bool) -> None:
        self._tell, self._shadow = tell, shadow
        self.warnings = WarnOnce(lambda warning: self.tell(f"warning: {warning}"))
        self.totals = defaultdict[str, float](int)
        self.last_failure = ""
        self.metrics = CollectorRegistry()
        self.metrics.register(self)
        self._added = Histogram("ctx_added_seconds", "Time spent trimming a request.", registry=self.metrics)

    def tell(self, message: str) -> None:
        with suppress(OSError):  # stderr may be on a full disk, or a closed pipe
            self._tell(message)

    def warn(self, warning: str) -> None:
        """Prints a warning once, even if later turns repeat it with other figures."""
        self.warnings(warning, kind=warning.translate(_WITHOUT_DIGITS))

    def count(self, exchange: Exchange) -> None:
        """Adds a request's tokens and money to the totals."""
        trimmed, bill, totals = exchange.trimmed, exchange.bill, self.totals
        totals["tokens_before"] += trimmed.tokens_before or 0
        totals["tokens"] += trimmed.tokens or 0
        totals["trimmed"] += bool(trimmed.body)
        if bill is None:
            return
        totals["cuts"] += bill.is_cut
        if bill.trimmed is None or bill.untrimmed is None:
            totals["unpriced"] += 1
        else:
            totals["estimated"] += bill.is_estimate
            totals["cost_usd"] += bill.trimmed
            totals["untrimmed_cost_usd"] += bill.untrimmed

    def finished(self, exchange: Exchange) -> None:
        """Counts a request, and prints its line."""
        trimmed, bill, said = exchange.trimmed, exchange.bill, []
        self.totals["requests"] += 1
        self.totals["errors"] += (exchange.status or 0) >= HTTPStatus.BAD_REQUEST
        if exchange.trim_seconds:
            self._added.observe(exchange.trim_seconds)
        if trimmed.error:
            self.totals["failures"] += 1
            self.last_failure = str(trimmed.error)
            if exchange.forwarded:
                said.append(f"sent as it came: {trimmed.error}")
        elif trimmed.tokens is not None and trimmed.tokens_before is not None:
            cut = f"{trimmed.tokens_before:,} {'would be' if self._shadow else '->'} " if trimmed.body else ""
            said.append(f"{cut}{trimmed.tokens:,} tokens")
        if bill and bill.trimmed is not None and bill.untrimmed is not None:
            said.append(self._compared(bill.trimmed, bill.untrimmed) if trimmed.body else money(bill.trimmed))
        when = datetime.fromtimestamp(exchange.at).isoformat(" ", "seconds")
        start = f"{when} {exchange.method} {exchange.path[:200]} {exchange.status or '-'} {exchange.milliseconds:,} ms"
        self.tell(" ".join(", ".join([start, *said, *exchange.notes]).split()))
        for warning in trimmed.warnings:
            self.warn(warning)

    def stats(self) -> Json:
        """The totals. Money is None if there have been replies, and none had a known price."""
        totals = {name: round(self.totals[name], 10) for name in _TOTALS}
        totals["saved_usd"] = round(totals["untrimmed_cost_usd"] - totals["cost_usd"], 10)
        is_unknown = totals["unpriced"] and not totals["cost_usd"]
        return {name: None if is_unknown and name.endswith("_usd") else value for name, value in totals.items()}

    def collect(self) -> Iterator[Metric]:
        """Prometheus calls this for the totals."""
        for name, value in self.stats().items():
            if value is not None and name in _TOTALS:
                yield CounterMetricFamily(f"ctx_{name}", _TOTALS[name], value)
            elif value is not None:
                yield GaugeMetricFamily(f"ctx_{name}", "Dollars saved, which is negative for a loss.", value)

    def summary(self) -> str:
        """The totals as one line."""
        totals = self.stats()

        def counts(**labels: str) -> list[str]:
            return [f"{totals[name]:,} {label}" for name, label in labels.items() if totals[name]]

        trimmed = "would have been trimmed" if self._shadow else "trimmed"
        parts = [counted(totals["requests"], "request"), f"{totals['trimmed']:,} {trimmed}"]
        if self.totals["errors"]:
            parts.append(f"{self.totals['errors']:,} ended in an error")
        parts += counts(failures="could not be trimmed", unlogged="missing from the log")
        if totals["trimmed"]:
            parts.append(f"{totals['tokens_before']:,} -> {totals['tokens']:,} input tokens")
        if totals["cost_usd"]:
            parts.append(self._compared(totals["cost_usd"], totals["untrimmed_cost_usd"]))
        parts += counts(unpriced="of unknown cost", estimated="priced by their counted input alone")
        return ", ".join(parts)

    def _compared(self, trimmed: float, untrimmed: float) -> str:
        """What was billed, what the other way would have cost, and the difference."""
        saved = untrimmed - trimmed
        places = decimals(max(abs(saved), untrimmed / 100) if saved else untrimmed)
        with_trim, without, difference = (money(amount, places) for amount in (trimmed, untrimmed, abs(saved)))
        change = f"{'saved' if saved >= 0 else 'lost'} {difference} ({percent(abs(saved), untrimmed)})"
        if self._shadow:
            return f"billed {without}, trimmed {with_trim}, would have {change}"
        return f"billed {with_trim}, untrimmed {without}, {change}"
