"""Decides whether a log can be replaced by its trimmed self without losing anything but the trimmed messages."""

from dataclasses import replace
from typing import Any, NamedTuple

from ctxcli.core.errors import CtxError
from ctxcli.core.transcript import Transcript
from ctxcli.formats.entries import GROUP_KEYS
from ctxcli.formats.finding import raw_entries_of
from ctxcli.formats.registry import api_format_of, format_named
from ctxcli.input.json_values import split_values
from ctxcli.input.parsing import ReadReport, read_log
from ctxcli.input.source import Source, files_of, opened
from ctxcli.input.splitting import RawLog, Splitter


class LogLayout(NamedTuple):
    """How a log is laid out, and so how it is written back."""

    holds_messages: bool  # each value is a message, and not a whole conversation
    is_array: bool  # the values are in one JSON array, and not on a line each
    group_keys: frozenset[str]  # the fields by which messages name their conversation

    def group_fields(self, transcript: Transcript) -> dict[str, Any]:
        """The fields that tie this conversation's messages together. A note that joins them needs the same."""
        logged = next((raw for step in transcript.steps for raw in raw_entries_of(step.head)), {})
        return {key: value for key, value in logged.items() if key in self.group_keys}


def plain_log_layout(source: Source, output: str | None) -> LogLayout:
    """The layout of the one log in `source`. Raises `CtxError` if trimming it in place to `output` would lose data."""
    [file] = files = files_of(source.paths)

    def refusal(reason: str) -> CtxError:
        return CtxError(f"it cannot be trimmed in place, since {reason}", file.name, "Name another file for --out.")

    if source.id is not None:
        raise refusal("--id would leave out its other conversations")
    with opened(file, source.encoding) as reading:
        if not reading.encoding.startswith("utf-8"):
            raise refusal(f"it would change from {reading.encoding} to UTF-8")
        first = None if reading.is_workbook else next(split_values(reading.stream, file.name), None)
    source, layout = replace(source, format=source.format and format_named(source.format)), None
    keys = set(GROUP_KEYS)
    for log in Splitter(source, files):
        if isinstance(log, CtxError):
            raise log
        if reason := _loss_in(log, source, output):
            raise refusal(reason)
        if layout is None and log.values[0] != first:
            raise refusal("it is not a plain log of messages or conversations")
        if log.table and (column := log.table.columns.get("conversation")):
            keys.add(column)
        layout = LogLayout(log.kind == "message", bool(log.values[0].array) and output != "jsonl", frozenset(keys))
    assert layout  # an empty file is an error above
    return layout


def _loss_in(log: RawLog, source: Source, output: str | None) -> str | None:
    if log.kind == "row" or (log.table and log.table.newest_first):
        return "it is a table, and would lose its columns or its order"
    if log.kind not in ("message", "record"):
        return "it is an application's log, and would become a request"
    if log.values[0].array > 1:
        return "it holds several JSON arrays, which would run together"
    report = ReadReport()
    transcript = read_log(log, source, report)
    if transcript is None or report.skipped or report.cut_off:
        return "a line that is malformed, cut off or without messages would be left out"
    if transcript.shape == "request" or api_format_of(transcript.format).name != transcript.format:
        return "it records more than the request that it would become"
    if output == "request" or (output and (output == "record") != (transcript.shape == "record")):
        return f"--output {output} would not keep its fields as they are"
    if output == "jsonl" and log.kind == "record":
        return "--output jsonl would run its conversations together"
    return None
