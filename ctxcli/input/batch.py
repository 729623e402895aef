"""Runs a job on every conversation of the input, in order. Large input is spread over processes."""

import gc
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import partial
from itertools import chain, islice
from typing import Any, TypeVar

from ctxcli.core.errors import CtxError, Warn
from ctxcli.core.transcript import Transcript
from ctxcli.core.zones import in_zones
from ctxcli.formats.registry import format_named
from ctxcli.input.parsing import ReadReport, read_log
from ctxcli.input.repeats import BilledResponses, with_repeats_marked, with_runs_joined
from ctxcli.input.source import Source, check_encoding, files_of
from ctxcli.input.splitting import RawLog, Splitter

__all__ = ["Source", "each"]

R = TypeVar("R")
Progress = Callable[[int, int | None], None]

_BATCH_BYTES = 1 << 20
_PARALLEL_BYTES = 16 << 20  # counting this much takes about as long as starting workers does
_LISTED = 8
RawLogs = Iterator[RawLog | CtxError]


@dataclass(slots=True)
class _Batch:
    logs: list[RawLog | CtxError] = field(default_factory=list)
    size: int = 0
    done: int = 0  # bytes of input read by the time it was full


@dataclass(slots=True)
class _JobResult:
    report: ReadReport
    values: tuple[Any, ...] = ()  # what the job returned, if it ran
    other_id: str | None = None  # the id of a conversation that --id passed over
    error: CtxError | None = None


def each(
    job: Callable[[Transcript], R],
    source: Source,
    warn: Warn,
    progress: Progress | None = None,
    effort: float = 1,
    billed: BilledResponses | None = None,
) -> Iterator[R]:
    """`job` must be picklable. `effort` is how many times slower than counting it is, for each byte.

    `billed` has the responses of the files that the caller has read by itself.
    """
    source = replace(source, format=source.format and format_named(source.format))
    if source.encoding:
        check_encoding(source.encoding)
    files = files_of(source.paths)
    total = None if any(file.size is None for file in files) else sum(file.size or 0 for file in files)
    splitter, omissions = Splitter(source, files), _Omissions(source)
    logs = _conversations(splitter, source, billed or BilledResponses())
    batches = _batches(logs, splitter, _BATCH_BYTES / effort)
    for done, results in _mapped(partial(_run, job, source), batches, source, total, _PARALLEL_BYTES / effort):
        for result in results:
            omissions.add(result, warn)
            yield from result.values
        if progress:
            progress(done, total)
    omissions.close(splitter.passed_over, warn)


def _batches(logs: Iterable[RawLog | CtxError], splitter: Splitter, size: float) -> Iterator[_Batch]:
    batch = _Batch()
    for log in logs:
        batch.logs.append(log)
        batch.size += log.size if isinstance(log, RawLog) else 0
        batch.done = splitter.done
        if batch.size >= size:
            yield batch
            batch = _Batch()
    if batch.logs:
        yield batch


def _mapped(
    run: Callable[[_Batch], R], batches: Iterator[_Batch], source: Source, total: int | None, worthwhile: float
) -> Iterator[R]:
    """A pipe or a compressed file shows its size only as it is read, so workers may join in part of the way through."""
    if source.jobs is None and not source.scheduler and (total or 0) < worthwhile:
        for batch in batches:
            yield run(batch)
            if (worthwhile := worthwhile - batch.size) < 0:
                break
    jobs = source.jobs or usable_cores()
    first = list(islice(batches, 2))
    if not source.scheduler and (jobs == 1 or len(first) < 2):
        yield from map(run, chain(first, batches))
        return
    from ctxcli.input.executors import ordered_map

    yield from ordered_map(run, chain(first, batches), jobs, source.scheduler)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _run(job: Callable[[Transcript], Any], source: Source, batch: _Batch) -> tuple[int, list[_JobResult]]:
    """An error ends the batch but is returned with it, so that the results before it are not lost."""
    results = []
    for log in batch.logs:
        result = _JobResult(ReadReport())
        results.append(result)
        try:
            with in_zones(source.timezone, source.log_timezone):  # a worker has not inherited it
                _run_one(job, source, log, result)
        except CtxError as error:
            result.error = error
            break
    return batch.done, results


def _run_one(job: Callable[[Transcript], Any], source: Source, log: RawLog | CtxError, result: _JobResult) -> None:
    if isinstance(log, CtxError):
        if not (source.skip_bad or source.app):
            raise log
        result.report.warnings.append(f"{log.place}: {log.cause}; the rest of the file is skipped")
        return
    collecting = gc.isenabled()
    gc.disable()  # reading makes no cycles, and looking for them would double the time on a long conversation
    try:
        transcript = read_log(log, source, result.report)
    except MemoryError:
        raise CtxError(
            "there is not enough memory to read this conversation", f"{log.path}:{log.values[0].line}"
        ) from None
    finally:
        if collecting:
            gc.enable()
    if transcript is None:
        return
    if source.id is not None and transcript.id != source.id:
        result.other_id, result.report.warnings = transcript.id, []
        result.report.failed, result.report.repeated = "", 0
        return
    result.report.warnings += transcript.warnings
    try:
        result.values = (job(transcript),)
    except RecursionError:  # reading takes deeper JSON than the code that walks a tool's schema does
        raise CtxError("a value in this conversation is nested too deeply to count", transcript.place()) from None


class _Omissions:
    """Passes warnings on as they come, and sums up what was left out at the end."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._found = self._skipped = self._failed = self._repeated = 0
        self._first_skipped = self._first_failed = ""
        self._empty: list[str] = []
        self._other_ids: list[str] = []

    def add(self, result: _JobResult, warn: Warn) -> None:
        for warning in result.report.warnings:
            warn(warning)
        if result.error:
            raise result.error
        self._found += len(result.values)
        self._skipped += result.report.skipped
        self._first_skipped = self._first_skipped or result.report.first_skipped
        self._failed += bool(result.report.failed)
        self._first_failed = self._first_failed or result.report.failed
        self._repeated += result.report.repeated
        if result.report.empty:
            self._empty.append(result.report.empty)
        if result.other_id and not self._found:
            self._other_ids.append(result.other_id)
            if len(self._other_ids) > 1000:
                self._other_ids = self._other_ids[:3] + self._nearest_ids()

    def _nearest_ids(self) -> list[str]:
        return get_close_matches(self._source.id or "", {id[:200] for id in self._other_ids})

    def close(self, passed_over: list[str], warn: Warn) -> None:
        if passed_over:
            what = "file that is not a log" if len(passed_over) == 1 else "files that are not logs"
            warn(f"skipped {len(passed_over):,} {what}: {_some(passed_over)}")
        if self._empty:
            warn(f"skipped {_counted(len(self._empty), 'conversation')} with no messages: {_some(self._empty)}")
        if self._skipped:
            first = "" if self._skipped == 1 else "the first is "
            warn(f"skipped {_counted(self._skipped, 'malformed line')}; {first}{self._first_skipped}")
        if self._failed:
            first = "" if self._failed == 1 else "the first is "
            warn(f"did not bill {_counted(self._failed, 'request')} with no response: {first}{self._first_failed}")
        if self._repeated:
            warn(f"billed {_counted(self._repeated, 'response')} only in the first of the files that repeat them")
        if self._found or self._source.done:
            return
        if not self._other_ids:
            names = ["stdin" if path == "-" else os.fspath(path) for path in self._source.paths]
            raise CtxError("no conversation was found", _some(names))
        nearest = " or ".join(map(repr, self._nearest_ids()))
        hint = f"Did you mean {nearest}?" if nearest else f"The first are: {_some(self._other_ids[:3])}."
        raise CtxError(f"no conversation has the id {self._source.id!r}", hint=hint)


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _some(names: list[str]) -> str:
    return ", ".join(names[:_LISTED]) + (f" and {len(names) - _LISTED:,} more" if len(names) > _LISTED else "")


def _conversations(logs: Iterable[RawLog | CtxError], source: Source, billed: BilledResponses) -> RawLogs:
    """Puts together what is spread over records and files, so that each conversation comes once and is billed once."""
    found = _traces_read(_joined(iter(logs), source.format) if source.join else iter(logs))
    return with_repeats_marked(with_runs_joined(found), billed) if source.join else found


# Few logs have responses or spans, so the others do not wait for those modules, or for SQLite, to load.
def _joined(logs: RawLogs, format: str | None) -> RawLogs:
    for log in logs:
        if isinstance(log, RawLog) and log.may_hold_response:
            from ctxcli.input.joining import joined

            yield from joined(chain([log], logs), format)
        else:
            yield log


def _traces_read(logs: RawLogs) -> RawLogs:
    for log in logs:
        if isinstance(log, RawLog) and log.kind == "trace":
            from ctxcli.input.joining import with_traces_read

            yield from with_traces_read(chain([log], logs))
        else:
            yield log
