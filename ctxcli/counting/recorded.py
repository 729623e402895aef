"""The fast path for sums: bills coding agents' files from their recorded usage, with no transcript or tokenizer."""

from collections.abc import Callable, Set
from contextlib import closing, suppress
from datetime import date
from functools import cache, partial
from operator import attrgetter
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

from ctxcli.core.errors import CtxError
from ctxcli.core.usage import Usage
from ctxcli.counting.charges import Charge, charges_of
from ctxcli.counting.result import Bill, Totals, Turn
from ctxcli.counting.span import Span
from ctxcli.formats.apps.history import BilledIds
from ctxcli.formats.recognise import event_format, kind_of_value
from ctxcli.input.batch import usable_cores
from ctxcli.input.executors import ordered_map
from ctxcli.input.json_values import parsed_or_none
from ctxcli.input.repeats import BilledResponses, billed_ids
from ctxcli.input.source import CHUNK, File, Source, files_of, opened
from ctxcli.input.splitting import RawLog, Splitter
from ctxcli.pricing import Catalog, Model
from ctxcli.pricing.rates import Period, Rates

if TYPE_CHECKING:
    from ctxcli.formats.recorded import RecordedLog

R = TypeVar("R")
_Job = Callable[[str, "RecordedLog"], R]  # is given a file's name and its bills

_SIGNS = (b'"parentUuid"', b'"leafUuid"', b'"isSnapshotUpdate"', b'"sessionId"', b'"session_meta"', b'"payload"')
_BUCKETS = attrgetter("plain_input", "cache_read", "cache_write", "cache_write_long", "output_tokens")
_HEAD = 1 << 16  # bytes in which a sign is looked for
_PARALLEL_BYTES = 32 << 20  # less is read before workers would have helped


class _Scanned(NamedTuple, Generic[R]):
    billed: BilledIds
    results: tuple[R, ...] = ()  # none for a file that is left to the full readers


def map_recorded(job: _Job[R], source: Source) -> tuple[dict[str, R], int]:
    """Runs `job` on each file that the fast path can bill, without the responses that an earlier file holds.

    The other files are for the full readers. If one of those shares a response with these, all are left to them, so
    that it is billed once, and in the first file. `job` must be picklable.
    Returns the results by path, and how many responses were repeats.
    """
    files = files_of(source.paths)
    if source.id is not None or source.scheduler or source.encoding or any(file.size is None for file in files):
        return {}, 0
    candidates = [file for file in files if _may_be_an_agents(file)]
    worthwhile = len(candidates) > 1 and sum(file.size or 0 for file in candidates) > _PARALLEL_BYTES
    jobs = (source.jobs or usable_cores()) if worthwhile else 1
    scan = partial(_scan, job, source.format)
    results, repeats = dict[str, R](), 0
    billed, of_the_others = BilledResponses(), set[str]()
    with closing(ordered_map(scan, candidates, min(jobs, len(candidates)), fork=True)) as scans:
        for file, scanned in zip(candidates, scans, strict=True):
            repeated = billed.add(scanned.billed)
            if not scanned.results:
                if not repeated <= of_the_others:
                    return {}, 0
                of_the_others |= scanned.billed.responses
                continue
            again = scan(file, repeated) if repeated else scanned  # a worker cannot know what other files hold
            if not (again.results and repeated.isdisjoint(of_the_others)):
                return {}, 0
            results[file.path], repeats = again.results[0], repeats + len(repeated)
    return results, repeats


def _may_be_an_agents(file: File) -> bool:
    with suppress(CtxError), opened(file, None) as reading:
        head = reading.stream.read(_HEAD)
        return any(sign in head for sign in _SIGNS)
    return False


def _scan(job: _Job[R], format: str | None, file: File, repeated: Set[str] = frozenset()) -> _Scanned[R]:
    from ctxcli.formats.recorded import read_recorded

    log = None
    with suppress(CtxError), opened(file, None) as reading:  # the full readers report what is wrong
        head = reading.stream.readline(CHUNK)
        first = parsed_or_none(head)
        if isinstance(first, dict) and kind_of_value(first) in ("message", "record"):
            return _Scanned(BilledIds(set()))
        shown = event_format(first) if isinstance(first, dict) else None
        if shown in ("claude-code", "codex") and format in (None, shown):
            log = read_recorded(head, reading.stream, str(shown))
    if log:
        log.responses = [response for response in log.responses if response.id not in repeated]
        return _Scanned(log.billed, (job(file.name, log),))
    raw = next(iter(Splitter(Source((file.path,), format=format), [file])), None)
    return _Scanned(billed_ids(raw) if isinstance(raw, RawLog) and raw.kind == "event" else BilledIds(set()))


def bill_recorded(path: str, log: "RecordedLog", catalog: Catalog, name: str | None, span: Span) -> Bill:
    """A bill with the sums that `bill_of` gives for the same file, on the named model or the log's own."""
    model = catalog.model(name or log.model or "")
    warnings = dict.fromkeys(filter(None, [model.warning]))
    turns: list[Turn] = []
    # Plain requests at the same rates on one day are priced as one sum, to save time.
    alike: dict[tuple[str, date | None, int], tuple[Rates, float, list[tuple[int, ...]]]] = {}

    @cache
    def in_minute(own: str, minute: float) -> tuple[Model, Period | None, date | None]:
        """Days and prices change only on the minute."""
        on = model if name else catalog.model(own)
        return on, on.period((), minute * 60), span.day(minute * 60)

    for response in (one for one in log.responses if span.holds(one.at)) if span.bounded else log.responses:
        at, usage = response.at, response.usage
        on, period, day = in_minute(response.model, at // 60)
        if not isinstance(usage, Usage):
            tokens = _BUCKETS(usage)
            if period:
                rates = period.tier(sum(tokens) - usage.output_tokens)
                alike.setdefault((on.name, day, id(rates)), (rates, at, []))[2].append(tokens)
                continue
            usage = Usage(*tokens)
        turns.append(Turn(0, usage, charges_of(usage, on, at, catalog, warnings, trust_log=not name), True, at))
    for (named, *_), (rates, at, usages) in alike.items():
        plain, read, write, write_long, output = map(sum, zip(*usages, strict=True))
        usage = Usage(plain, read, write, write_long, output)
        cost = rates.cost(usage)
        charges = (Charge(named, usage, cost._replace(other=cost.other * len(usages))),)  # any fee for each request
        turns.append(Turn(0, usage, charges, True, at, requests=len(usages)))
    totals = Totals.of(turns, model, exact=True)
    said = tuple(warnings) if turns or not span.bounded else ()
    return Bill(log.id or path, model, True, tuple(turns), totals, project=log.project, warnings=said)
