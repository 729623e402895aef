"""Splits the input into the unparsed JSON of each conversation, which is cheap to send to another process."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Literal

from ctxcli.core.errors import CtxError
from ctxcli.core.jsonio import dumps
from ctxcli.core.transcript import LogFields
from ctxcli.formats.apps import litellm
from ctxcli.formats.columns import NoHeader, TableNames
from ctxcli.formats.fields import Malformed, expect
from ctxcli.formats.records import EXPECTED, described
from ctxcli.formats.registry import AGENTS, Kind, kind_of_value
from ctxcli.formats.tables import Table
from ctxcli.formats.traces import trace_format
from ctxcli.formats.unsupported import refusal
from ctxcli.input import serve_log, tables
from ctxcli.input.json_values import RawValue, parse_value, parsed_or_none, split_values
from ctxcli.input.source import CHUNK, File, NotALog, Opened, Source, opened

LogKind = Kind | Literal["trace", "row", "proxy"]

_SAMPLE = 50  # values looked at to tell what a file holds
_EXPECTED = f"{EXPECTED} For a table, name its columns, as in --column role=NAME --column content=NAME."
_TABLE_ENDINGS = re.compile(r"\.(csv|tsv|xlsx?)(\.gz|\.zst)?$", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class RawLog:
    """One conversation's JSON, not yet parsed."""

    id: str  # for a conversation that names none
    path: str
    kind: LogKind  # a record, or a part of a trace, is one value; messages, rows and events are a value each
    values: list[RawValue]
    alone: bool = False  # this is the whole input, so it cannot be skipped
    bills: Mapping[int, LogFields] | None = None  # of the per-request records that this one extends
    failed: bool = False  # a per-request record with no reply
    superseded: bool = False  # it failed, and another record carries its conversation on
    billed_before: frozenset[str] = frozenset()  # ids of responses that an earlier file holds too
    earlier: "tuple[RawLog, ...]" = ()  # per-request records after which the history was edited, oldest first
    traced_by: str | None = None  # the format of the trace that this record was made from
    table: Table | None = None  # the columns of messages and rows
    fault: str = ""  # why it cannot be read, where that is known already
    run: Sequence[serve_log.Request] = ()  # the proxy's requests that end in this one, until `joining` bills them

    @property
    def may_hold_response(self) -> bool:
        return self.kind == "record" and not self.fault and b'"response"' in self.values[0].data

    @property
    def size(self) -> int:
        return sum(len(raw.data) for raw in self.values) + sum(log.size for log in self.earlier)


class Splitter:
    def __init__(self, source: Source, files: list[File]) -> None:
        self._source, self._files = source, files
        self.passed_over: list[str] = []  # files in folders, and sheets of workbooks, that are not logs
        self.done = 0  # bytes of input read so far
        self._proxy_requests: set[int] = set()

    def __iter__(self) -> Iterator[RawLog | CtxError]:
        """A fault takes its place among the logs, so that it is reported in order."""
        for file in (file for file in self._files if file.path not in self._source.done):
            before, is_log, named = self.done, False, not (file.in_folder or self._source.app)
            try:
                with opened(file, self._source.encoding) as reading:
                    for log in self._logs_in(reading, file.name, only_file=len(self._files) == 1 and named):
                        is_log, self.done = True, before + reading.counted.count
                        yield log
            except CtxError as error:
                could_be_one = ".json" in file.name[-9:] or _TABLE_ENDINGS.search(file.name)
                if not named and not is_log and (isinstance(error, NotALog | NoHeader) or not could_be_one):
                    self.passed_over.append(file.name)
                else:
                    yield error
            self.done = max(self.done, before + (file.size or 0))

    def _logs_in(self, reading: Opened, name: str, only_file: bool) -> Iterator[RawLog]:
        names = self._source.names
        if reading.is_workbook:
            yield from self._sheets(tables.workbook_rows(reading.stream, name, names), name, only_file)
            return
        if reading.head.startswith(b"SQLite format 3\0"):
            records = (record for agent in AGENTS.values() if agent.database for record in agent.database(name))
            yield from (RawLog(name, name, "record", [RawValue(dumps(record), 0)]) for record in records)
            return
        is_csv = bool(_TABLE_ENDINGS.search(name))
        if is_csv or not reading.head.lstrip().startswith((b"{", b"[")):
            rows = tables.csv_rows(reading.stream, reading.head, name, names, is_surely=is_csv or bool(names.required))
            if rows:
                yield from _rows("row", rows, name, names, only_file)
                return
        kind, values = _sampled(split_values(reading.stream, name), name, self._source)
        if kind == "message" and not only_file:  # the flags may be meant for a table among the files
            names = replace(names, required=frozenset())
        if kind in ("message", "row"):
            yield from _rows(kind, values, name, names, only_file)
        elif kind == "proxy":
            yield from self._proxy_logs(values, name)
        else:
            yield from _logs(kind, values, name, only_file)

    def _proxy_logs(self, values: Iterator[RawValue], name: str) -> Iterator[RawLog]:
        source = self._source
        requests = serve_log.requests(values, name, source.as_sent)
        for run in serve_log.runs(requests, self._proxy_requests) if source.join or source.longest_only else requests:
            if isinstance(run, serve_log.Damage):
                yield RawLog(name, name, "record", [run.raw], fault=run.cause)
                continue
            run = run if isinstance(run, serve_log.Run) else serve_log.Run([run])
            last, id = run.requests[-1], f"{name}:{run.requests[0].line}"
            if not run.superseded:
                yield RawLog(id, name, "record", [last.record()], run=run.requests if source.join else ())
            elif source.join:
                yield RawLog(id, name, "record", [RawValue(b"", last.line)], failed=True, superseded=True)

    def _sheets(self, sheets: list[tuple[str, Iterator[RawValue]]], name: str, only_file: bool) -> Iterator[RawLog]:
        """A sheet that holds no messages is passed over, unless all are like that."""
        faults: dict[str, CtxError] = {}
        for sheet, rows in sheets:
            try:
                yield from _rows("row", rows, sheet, self._source.names, only_file and len(sheets) == 1)
            except (NoHeader, NotALog) as fault:
                faults[sheet] = fault
        if len(faults) == len(sheets):
            raise next(iter(faults.values()), NotALog("it is empty", name))
        self.passed_over += faults


def _sampled(values: Iterator[RawValue], name: str, source: Source) -> tuple[LogKind, Iterator[RawValue]]:
    """What the values of a JSON file are, and those values."""
    sample: list[RawValue] = []
    for raw in islice(values, _SAMPLE):
        sample.append(raw)
        value = parsed_or_none(raw.data)
        if serve_log.is_log_line(value):
            return "proxy", chain(sample, values)
        if trace_format(value):
            return "trace", chain(sample, values)
        if tables.is_row(value, source.names):
            return "row", chain(sample, values)
        if kind := kind_of_value(value):
            is_named_agent = source.format in AGENTS and AGENTS[source.format].ledger
            return "event" if is_named_agent else kind, chain(sample, values)
        if tables.wrapped_rows(value, source.names):
            return "row", tables.unwrapped(chain(sample, values), source.names)
        if sum(len(raw.data) for raw in sample) > 16 * CHUNK:
            break
    if not sample:
        raise NotALog("it is empty", name, EXPECTED)
    first, place = sample[0], f"{name}:{sample[0].line}"
    if not first.array and not first.data.lstrip().startswith((b"{", b"[")) and parsed_or_none(first.data) is None:
        raise NotALog("it is not JSON or a table with known columns, so not a conversation log", place, _EXPECTED)
    value = parse_value(first, name)[0]  # broken JSON could well be a log, so that error stands
    if refused := refusal(value if isinstance(value, list) else [value], place):
        raise NotALog(refused.cause, refused.place, refused.hint)
    if isinstance(value, dict) and source.names.required:
        return "row", chain(sample, values)  # to be told which of the named columns it lacks
    raise NotALog(f"this is not a conversation, but {described(value)}", place, _EXPECTED)


def _rows(kind: LogKind, values: Iterator[RawValue], name: str, names: TableNames, only_file: bool) -> Iterator[RawLog]:
    """The conversations in a table's rows, or in a log's message lines."""
    first_rows, values = tables.first_rows(values, name, are_messages=kind == "message")
    if kind == "row" and litellm.is_spend_log(first_rows[0]):
        yield from (_spend_log(raw, name) for raw in values)
        return
    for id, rows, table in tables.conversations(Table.of(first_rows, names, kind == "message", name), values, name):
        yield RawLog(id, name, kind, rows, only_file, table=table)


def _spend_log(raw: RawValue, name: str) -> RawLog:
    try:
        id, record = litellm.request_record(expect(parsed_or_none(raw.data), dict, "a row"))
    except Malformed as fault:
        return RawLog(name, name, "record", [raw], fault=str(fault))
    return RawLog(id or f"{name}:{raw.line}", name, "record", [RawValue(dumps(record), raw.line)])


def _logs(kind: LogKind, values: Iterator[RawValue], name: str, only_file: bool) -> Iterator[RawLog]:
    if kind == "event":
        yield RawLog(name, name, kind, list(values), only_file)
    elif kind == "trace":
        yield from (RawLog(name, name, kind, [raw]) for raw in values)
    elif first := next(values, None):
        try:
            second = list(islice(values, 1))
        except CtxError:
            yield RawLog(name, name, kind, [first])
            raise
        for number, raw in enumerate(chain([first], second, values), 1):
            id = name if not second else f"{name}#{number}" if raw.array else f"{name}:{raw.line}"
            yield RawLog(id, name, kind, [raw], only_file and not second)
