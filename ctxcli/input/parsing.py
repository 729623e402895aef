"""Parses a log into a transcript. This part of reading runs in the worker processes."""

from dataclasses import dataclass, field, replace
from operator import itemgetter
from typing import Any

from ctxcli.core.errors import CtxError
from ctxcli.core.transcript import Transcript
from ctxcli.formats.fields import Malformed
from ctxcli.formats.records import NoMessages, Origin, described, read_record
from ctxcli.formats.registry import entries_key, format_of, kind_of_value
from ctxcli.formats.tables import Table, UnknownRole, move_usage_to_replies
from ctxcli.formats.traces import read_spans
from ctxcli.input.json_values import CutOff, RawValue, entry_lines, parse_value
from ctxcli.input.repeats import with_unbilled
from ctxcli.input.source import ENCODING_HINT, Source
from ctxcli.input.splitting import RawLog
from ctxcli.input.tables import TOO_MANY_CELLS

_SKIP_HINT = "Fix it, or pass --skip-bad to go on without it."


@dataclass(slots=True)
class ReadReport:
    """What the user should hear about reading a log."""

    warnings: list[str] = field(default_factory=list)
    skipped: int = 0
    first_skipped: str = ""
    cut_off: bool = False  # its last line is still being written
    empty: str = ""  # the place of a log in which nothing was said
    failed: str = ""  # the place of a request that got no reply
    repeated: int = 0  # responses that an earlier file was billed for

    def skip(self, error: CtxError, source: Source) -> None:
        """Raises the error unless the user asked to go on. An agent's own files, which a crash can tear, always do."""
        may_skip = source.skip_bad and error.hint != ENCODING_HINT  # that would drop every line that is not ASCII
        if not (may_skip or source.app):
            raise CtxError(error.cause, error.place, error.hint or _SKIP_HINT)
        self.skipped += 1
        self.first_skipped = self.first_skipped or f"{error.place}: {error.cause}"


def read_log(log: RawLog, source: Source, report: ReadReport) -> Transcript | None:
    """The log's transcript, or None if it is empty or all of it was skipped. Faults go to `report`."""
    if log.failed:
        report.failed = f"{log.path}:{log.values[0].line}"
    if log.fault:
        report.skip(CtxError(log.fault, f"{log.path}:{log.values[0].line}"), source)
        return None
    parsed = [] if log.superseded else _parsed(log, source, report)
    if not parsed:
        return None
    try:
        if log.kind == "trace":  # only a part with a fault is left by now
            read_spans(parsed[0][1], f"{log.path}:{parsed[0][0].line}")
            return None
        if log.table:
            return _table(parsed, log.table, log, source, report)
        if log.kind == "record":
            transcript = _record(*parsed[0], log, source, report)
        else:
            transcript = _entries(parsed, log, source, report)
        report.repeated += len(log.billed_before)
        if transcript and log.billed_before:
            return with_unbilled(transcript, lambda reply: reply.log.bill_id in log.billed_before)
        return transcript
    except NoMessages:
        if log.alone:
            raise
        report.empty = log.id
    except CtxError as error:
        if log.alone and log.kind == "record":
            raise
        report.skip(error, source)
    return None


def _parsed(log: RawLog, source: Source, report: ReadReport) -> list[tuple[RawValue, Any]]:
    parsed, repairs = [], list[str]()
    for raw in log.values:
        try:
            value, repaired = parse_value(raw, log.path)
        except CtxError as error:
            if log.alone and log.kind == "record":
                raise
            if isinstance(error, CutOff) and not raw.array:
                report.cut_off = True
                report.warnings.append(f"{error.place}: the last line is cut off, and was left out")
            else:
                report.skip(error, source)
        else:
            parsed.append((raw, value))
            repairs += repaired
    report.warnings += repairs[:3]
    if len(repairs) > 3:
        report.warnings.append(f"{log.path}: and so on, for {len(repairs) - 3:,} more")
    return parsed


def _record(raw: RawValue, value: Any, log: RawLog, source: Source, report: ReadReport) -> Transcript | None:
    if value is None:  # what trim prints for a conversation that cannot fit
        report.warnings.append(f"{log.path}:{raw.line}: null is not a conversation, and was left out")
        return None
    lines: list[int] = []
    laid_out = raw.data.find(b"\n", 0, -1) >= 0
    if laid_out and isinstance(value, dict) and (key := entries_key(value)) and isinstance(value.get(key), list):
        lines = entry_lines(raw, key)
        lines = lines if len(lines) == len(value[key]) else []  # a field can be given twice
    bills = (log.bills or {}) if source.join or log.traced_by else None
    format = "openai-chat" if log.traced_by else source.format
    transcript = read_record(value, Origin(log.id, log.path, raw.line, lines), format, bills)
    if earlier := [found for before in log.earlier if (found := read_log(before, source, report))]:
        transcript = _continuing(earlier, transcript)
    return replace(transcript, format=log.traced_by) if log.traced_by else transcript


def _continuing(earlier: list[Transcript], last: Transcript) -> Transcript:
    """One conversation, from the stretches between the edits to its history."""
    stretches = [*earlier, last]
    return replace(
        last,
        earlier=tuple(context for stretch in stretches for context in stretch.contexts)[:-1],
        earlier_envelopes=tuple(envelope for stretch in stretches for envelope in stretch.envelopes)[:-1],
        usage_warnings=tuple(dict.fromkeys(warning for stretch in stretches for warning in stretch.usage_warnings)),
    )


def _table(
    parsed: list[tuple[RawValue, Any]], table: Table, log: RawLog, source: Source, report: ReadReport
) -> Transcript | None:
    """One conversation from its rows, or from its messages with their other columns."""
    rows = [(raw, value) for raw, value in parsed if isinstance(value, dict)]
    for raw, value in parsed:
        if not isinstance(value, dict):
            found = kind_of_value(value) == "record" and "a whole conversation"
            cause = f"expected a {'message' if table.is_log else 'row'}, but found {found or described(value)}"
            is_long_row = isinstance(value, list) and not table.is_log
            error = CtxError(TOO_MANY_CELLS if is_long_row else cause, f"{log.path}:{raw.line}")
            report.skip(_numbered(error, raw, parsed, source), source)
    if not rows:
        return None
    values, place = [row for _, row in rows], f"{log.path}:{parsed[0][0].line}"
    table = table.widened(values, place)
    user = table.user(values, place, report.warnings)
    messages: list[tuple[RawValue, Any]] = []
    free_rows = set() if table.is_log else set(map(id, table.written_by_people(values)))
    free: set[int] = set()
    for raw, row in table.in_order(rows, itemgetter(1)):
        try:
            said = table.messages(row)
            messages += [(raw, message) for message in said]
            free.update(map(id, said) if id(row) in free_rows else ())
        except Malformed as fault:
            report.skip(CtxError(str(fault), f"{log.path}:{raw.line}", getattr(fault, "hint", "")), source)
    if table.input_column:
        move_usage_to_replies([message for _, message in messages])
    reading = source if table.is_log else replace(source, format="openai-chat")
    if not (transcript := _entries(messages, log, reading, report) if messages else None):
        return None
    transcript = with_unbilled(transcript, lambda reply: id(reply.raw) in free and not reply.log.usage)
    unread = [f"{log.path}: {sentence}"] if (sentence := table.unread_usage(values)) else []
    return replace(transcript, user=transcript.user or user, usage_warnings=(*transcript.usage_warnings, *unread))


def _entries(parsed: list[tuple[RawValue, Any]], log: RawLog, source: Source, report: ReadReport) -> Transcript | None:
    def read(entries: list[tuple[RawValue, Any]], format: str | None) -> Transcript:
        origin = Origin(log.id, log.path, entries[0][0].line, [raw.line for raw, _ in entries])
        return read_record([value for _, value in entries], origin, format)

    try:
        return read(parsed, source.format)
    except NoMessages:
        raise
    except CtxError:
        format = source.format or _likely_format(parsed)
    sound = []
    for raw, value in parsed:  # one at a time, to find each entry that is at fault
        try:
            if log.kind == "message" and (kind := kind_of_value(value)) != "message":
                found = "a whole conversation" if kind == "record" else described(value)
                raise CtxError(f"expected a message, but found {found}", f"{log.path}:{raw.line}", _hint(value))
            read([(raw, value)], format)
        except NoMessages:
            pass
        except CtxError as error:
            report.skip(_numbered(error, raw, parsed, source), source)
            continue
        sound.append((raw, value))
    return read(sound, format) if sound else None


def _likely_format(parsed: list[tuple[RawValue, Any]]) -> str:
    return format_of([value for _, value in parsed if kind_of_value(value) in ("message", "event")], {}, None)


def _hint(value: Any) -> str:
    return f"A message needs a 'role'. {_SKIP_HINT}" if isinstance(value, dict) and "content" in value else ""


def _numbered(error: CtxError, raw: RawValue, parsed: list[tuple[RawValue, Any]], source: Source) -> CtxError:
    """Says which message is meant where a whole array is on one line."""
    if error.cause.startswith("the role "):
        error = CtxError(error.cause, error.place, UnknownRole.hint)
    if source.skip_bad or len(parsed) == 1 or parsed[0][0].line != parsed[-1][0].line:
        return error
    number = next(number for number, (other, _) in enumerate(parsed, 1) if other is raw)
    return CtxError(f"message {number}: {error.cause}", error.place, error.hint)
