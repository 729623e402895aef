"""Finds the responses that a resumed, forked or copied session repeats from an earlier one.

It runs before the work is handed out, so the same log is billed however many processes there are.
"""

import pickle
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import chain, groupby
from operator import itemgetter

from ctxcli.core.errors import CtxError
from ctxcli.core.jsonio import dumps
from ctxcli.core.transcript import Message, Step, Transcript
from ctxcli.formats.apps.ledger import BilledIds
from ctxcli.formats.format import Application
from ctxcli.formats.records import Origin, read_record
from ctxcli.formats.registry import AGENTS, agent_of
from ctxcli.input.json_values import parsed_or_none
from ctxcli.input.spill import scratch_database
from ctxcli.input.splitting import RawLog


class BilledResponses:
    """The responses of the logs so far."""

    def __init__(self) -> None:
        self.of_files: dict[str, frozenset[str]] = {}  # the repeats in files that were added ahead of reading them
        self._seen: dict[str, tuple[set[str], set[str]]] = {}  # the ids and aliases of each family of sessions
        self._families: dict[str, str] = {}

    def add(self, found: BilledIds) -> frozenset[str]:
        """Takes in the next log's responses, and returns those that were billed before."""
        known = (self._families[session] for session in found.sessions if session in self._families)
        family = next(chain(known, found.sessions), "")
        self._families.update(dict.fromkeys(found.sessions, family))
        ids, aliases = self._seen.setdefault(family, (set(), set()))
        by_alias = (id for alias, id in found.aliases.items() if alias in ids)
        repeated = frozenset(chain(found.responses & ids, found.responses & aliases, by_alias))
        ids |= found.responses
        aliases.update(found.aliases)
        return repeated


def with_runs_joined(logs: Iterable[RawLog | CtxError]) -> Iterator[RawLog | CtxError]:
    """The other logs as they come, then each session's runs as one log, as a run's totals include earlier runs."""
    with ExitStack() as stack:
        database = None
        for log in logs:
            if not (run := _run_of(log) if isinstance(log, RawLog) and log.kind == "event" and not log.alone else None):
                yield log
                continue
            database = database or stack.enter_context(scratch_database())
            database.execute("CREATE TABLE IF NOT EXISTS runs (session TEXT, total REAL, log BLOB)")
            database.execute(
                "INSERT INTO runs VALUES (?, ?, ?)", (run[0], min(max(0, run[1]), 1e18), pickle.dumps(log))
            )
        query = "SELECT session, log FROM runs ORDER BY min(rowid) OVER (PARTITION BY session), total, rowid"
        for _, rows in groupby(database.execute(query) if database else (), itemgetter(0)):
            runs = [pickle.loads(row[1]) for row in rows]
            yield replace(runs[0], values=[raw for run in runs for raw in run.values])


def _run_of(log: RawLog) -> tuple[str, float] | None:
    opening, closing = parsed_or_none(log.values[0].data), parsed_or_none(log.values[-1].data)
    if not (isinstance(opening, dict) and isinstance(closing, dict)):
        return None
    return next(filter(None, (one.run_of(opening, closing) for one in AGENTS.values() if one.run_of)), None)


def with_repeats_marked(logs: Iterable[RawLog | CtxError], billed: BilledResponses) -> Iterator[RawLog | CtxError]:
    path, agent = None, None
    for log in logs:
        if isinstance(log, CtxError) or log.alone or log.kind not in ("event", "record"):
            yield log
        elif log.path in billed.of_files:
            yield replace(log, billed_before=billed.of_files[log.path])
        else:
            if log.path != path:  # one look tells what a file holds
                agents = (agent_of(parsed_or_none(raw.data)) for raw in log.values)
                path, agent = log.path, next(filter(None, agents), None)
            yield replace(log, billed_before=billed.add(billed_ids(log, agent))) if agent else log


def billed_ids(log: RawLog, agent: Application) -> BilledIds:
    """Passes over what is malformed, since reading the log in its turn will report that."""
    if not agent.ledger:
        with suppress(CtxError):
            values = [value for raw in log.values if (value := parsed_or_none(raw.data))]
            transcript = read_record(values if log.kind == "event" else values and values[0], Origin(log.id))
            return BilledIds({id for steps in transcript.contexts for step in steps if (id := step.head.log.bill_id)})
        return BilledIds()
    ledger, decoder = agent.ledger(log.path), agent.ledger.decoder()
    for raw in log.values:
        with suppress(ValueError, RecursionError):
            try:
                event = decoder.decode(raw.data)
            except ValueError:  # our own parser repairs half characters and NaN
                event = decoder.decode(dumps(parsed_or_none(raw.data)))
            ledger.add(event)
    ledger.close()
    return ledger.billed


def with_unbilled(transcript: Transcript, is_free: Callable[[Message], bool]) -> Transcript:
    """The conversation with these replies as history only."""

    def unbilled(step: Step) -> Step:
        if step.head.role != "assistant" or not is_free(step.head):
            return step
        return replace(step, messages=(step.head.with_log(billed=False), *step.results))

    *earlier, steps = (tuple(map(unbilled, context)) for context in transcript.contexts)
    return replace(transcript, steps=steps, earlier=tuple(earlier))
