"""The fast path for sums: bills coding agents' files from their ledgers, with no transcript or tokenizer."""

from collections.abc import Callable, Iterator, Set
from contextlib import closing, suppress
from datetime import date
from functools import cache, partial
from io import BufferedReader
from operator import attrgetter
from typing import BinaryIO, Generic, NamedTuple, TypeVar, cast

from ctxcli.core.errors import CtxError
from ctxcli.core.transcript import title_from
from ctxcli.core.usage import Usage
from ctxcli.core.zones import in_zones
from ctxcli.counting.billing import charges_of
from ctxcli.counting.groups import TimeSpan
from ctxcli.counting.result import Bill, Charge, Totals, Turn
from ctxcli.formats.apps.ledger import AgentLedger, BilledIds, PlainTokens, Response, as_usage
from ctxcli.formats.registry import AGENTS, agent_of
from ctxcli.input.batch import usable_cores
from ctxcli.input.executors import ordered_map
from ctxcli.input.json_values import parsed_or_none
from ctxcli.input.repeats import BilledResponses, billed_ids
from ctxcli.input.source import CHUNK, File, Source, files_of, opened
from ctxcli.input.splitting import RawLog, Splitter
from ctxcli.pricing import Catalog, Model
from ctxcli.pricing.rates import Period, Rates

R = TypeVar("R")
_Job = Callable[[str, AgentLedger], R]  # is given an agent's name and the ledger of one of its files

_BUCKETS = attrgetter("plain_input", "cache_read", "cache_write", "cache_write_long", "output_tokens")
_BUFFER, _LONGEST_LINE = 1 << 18, 1 << 26
_QUARTER_HOUR = 900  # in every time zone, days and prices change only on one
_PARALLEL_BYTES = 32 << 20  # less is read before workers would have helped


class _Scanned(NamedTuple, Generic[R]):
    billed: BilledIds
    results: tuple[R, ...] = ()  # none for a file that is left to the full readers


def map_ledgers(job: _Job[R], source: Source, billed: BilledResponses) -> tuple[dict[str, R], int]:
    """Runs `job` on each file that its ledger alone can bill, without the responses that an earlier file holds.

    The other files are for the full readers, which go on with `billed`. `job` must be picklable.
    Returns the results by path, and how many responses were repeats.
    """
    files = files_of(source.paths)
    if source.id is not None or source.scheduler or source.encoding or any(file.size is None for file in files):
        return {}, 0
    logs = [(file, agent) for file in files if (agent := _agent_with_ledger(file)) and source.format in (None, agent)]
    worthwhile = len(logs) > 1 and sum(file.size or 0 for file, _ in logs) > _PARALLEL_BYTES
    jobs = (source.jobs or usable_cores()) if worthwhile else 1
    scan = partial(_scan, job, (source.timezone, source.log_timezone))
    results, repeats = dict[str, R](), 0
    with closing(ordered_map(scan, logs, min(jobs, len(logs)), fork=True)) as scans:
        for (file, agent), scanned in zip(logs, scans, strict=True):
            repeated = billed.add(scanned.billed)
            if repeated and scanned.results:  # a worker cannot know what other files hold
                scanned = scan((file, agent), repeated)
            if scanned.results:
                results[file.path], repeats = scanned.results[0], repeats + len(repeated)
            else:
                billed.of_files[file.name] = repeated
    return results, repeats


def _agent_with_ledger(file: File) -> str | None:
    with suppress(CtxError), opened(file, None) as reading:  # the full readers report what is wrong
        agent = agent_of(parsed_or_none(reading.stream.readline(CHUNK)))
        return agent.name if agent and agent.ledger else None
    return None


def _scan(
    job: _Job[R], zones: tuple[str | None, str | None], log: tuple[File, str], repeated: Set[str] = frozenset()
) -> _Scanned[R]:
    file, agent = log
    with in_zones(*zones):  # a worker has not inherited them
        ledger = _whole_ledger(file, agent)
    if ledger:
        if repeated:
            ledger.responses = [response for response in ledger.responses if response.id not in repeated]
        return _Scanned(ledger.billed, (job(agent, ledger),))
    raw = next(iter(Splitter(Source((file.path,)), [file])), None)
    return _Scanned(billed_ids(raw, AGENTS[agent]) if isinstance(raw, RawLog) else BilledIds())


def _whole_ledger(file: File, agent: str) -> AgentLedger | None:
    """None unless every line is sound, and every request has its model, time and usage."""
    ledger = cast(type[AgentLedger], AGENTS[agent].ledger)(file.name)
    with suppress(CtxError, ValueError, RecursionError), opened(file, None) as reading:
        for events in map(ledger.decoder().decode_lines, _whole_lines(reading.stream)):
            for event in events:
                ledger.add(event)
        ledger.close()
        if ledger.responses and not ledger.faults and all(r.model and r.at and r.usage for r in ledger.responses):
            return ledger
    return None


def _whole_lines(stream: BinaryIO) -> Iterator[bytes | memoryview]:
    """Each chunk is overwritten by the next, since fresh memory for each would take longer than reading it."""
    buffer = bytearray(_BUFFER)
    while size := cast(BufferedReader, stream).readinto(buffer):
        end = buffer.rfind(b"\n", 0, size) + 1
        yield memoryview(buffer)[:end]
        yield bytes(buffer[end:size]) + stream.readline(_LONGEST_LINE)


def bill_of_ledger(agent: str, ledger: AgentLedger, catalog: Catalog, name: str | None, span: TimeSpan) -> Bill:
    """A bill with the sums that `bill_of` gives for the same file, on the named model or the log's own."""
    model = catalog.model(name or ledger.model or "")
    warnings = dict.fromkeys(filter(None, [model.warning])) | ledger.doubts
    turns: list[Turn] = []
    # Plain requests that no report tells apart are priced as one sum, to save time.
    alike: dict[tuple[object, ...], tuple[str, Rates, Response, list[tuple[int, ...]]]] = {}

    @cache
    def in_quarter(own: str, quarter: float) -> tuple[Model, Period | None, date | None]:
        on = model if name else catalog.model(own)
        return on, on.period((), quarter * _QUARTER_HOUR), span.day(quarter * _QUARTER_HOUR)

    def turn(like: Response, usage: Usage, charges: tuple[Charge, ...], requests: int = 1) -> Turn:
        return Turn(0, usage, charges, True, like.at, requests=requests, agent=like.agent, branch=like.branch)

    for response in (one for one in ledger.responses if span.holds(one.at)) if span.bounded else ledger.responses:
        on, period, day = in_quarter(response.model, (response.at or 0) // _QUARTER_HOUR)
        if period and isinstance(usage := response.usage, PlainTokens):
            rates = period.tier(usage.input_tokens)
            if (key := (on.name, day, id(rates), response.agent, response.branch)) not in alike:
                alike[key] = on.name, rates, response, []
            alike[key][3].append(_BUCKETS(usage))
        elif response.usage:
            usage = as_usage(response.usage)
            turns.append(turn(response, usage, charges_of(usage, on, response.at, catalog, warnings, not name)))
    for named, rates, like, usages in alike.values():
        plain, read, write, write_long, output = map(sum, zip(*usages, strict=True))
        usage = Usage(plain, read, write, write_long, output)
        cost = rates.cost(usage)
        charge = Charge(named, usage, cost._replace(other=cost.other * len(usages)))  # any fee for each request
        turns.append(turn(like, usage, (charge,), len(usages)))
    return Bill(
        id=ledger.id or ledger.path,
        model=model,
        exact=True,
        turns=tuple(turns),
        totals=Totals.of(turns, model, exact=True),
        project=ledger.project,
        warnings=tuple(warnings) if turns or not span.bounded else (),
        title=title_from([ledger.title or ""]) or ledger.prompt,
        agent=agent,
        session=ledger.session,
    )
