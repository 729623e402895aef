"""Puts together what is spread over records and files, so that each conversation comes once and is billed once."""

from collections.abc import Iterable, Iterator
from itertools import chain

from ctxcli.core.errors import CtxError
from ctxcli.input.repeats import BilledResponses, with_repeats_marked, with_runs_joined
from ctxcli.input.source import Source
from ctxcli.input.splitting import RawLog

Logs = Iterator[RawLog | CtxError]


def conversations(logs: Iterable[RawLog | CtxError], source: Source, billed: BilledResponses) -> Logs:
    found = _traces_read(_joined(iter(logs), source.format) if source.join else iter(logs))
    return with_repeats_marked(with_runs_joined(found), billed) if source.join else found


# Few logs have responses or spans, so the others do not wait for those modules, or for SQLite, to load.
def _joined(logs: Logs, format: str | None) -> Logs:
    for log in logs:
        if isinstance(log, RawLog) and log.may_hold_response:
            from ctxcli.input.joining import joined

            yield from joined(chain([log], logs), format)
        else:
            yield log


def _traces_read(logs: Logs) -> Logs:
    for log in logs:
        if isinstance(log, RawLog) and log.kind == "trace":
            from ctxcli.input.joining import with_traces_read

            yield from with_traces_read(chain([log], logs))
        else:
            yield log
