"""Finds the responses that a resumed, forked or copied session repeats from an earlier file.

It runs before the work is handed out, so the same file is billed however many processes there are.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain

from ctxcli.core.errors import CtxError
from ctxcli.formats.apps import claude_code, codex, gemini_cli
from ctxcli.formats.apps.history import BilledIds
from ctxcli.input.json_values import parsed_or_none
from ctxcli.input.splitting import RawLog

# Each application, and words of which a line must have one to be worth parsing.
_APPLICATIONS = (
    (claude_code, (b'"assistant"',)),
    (codex, (b'"token_count"', b'"session_meta"')),
    (gemini_cli, (b'"gemini"', b'"projectHash"')),
)


class BilledResponses:
    """The responses of the files so far."""

    def __init__(self) -> None:
        self._seen: dict[str, set[str]] = {}  # for each family of sessions
        self._families: dict[str, str] = {}

    def add(self, found: BilledIds) -> frozenset[str]:
        """Takes in the next file's responses, and returns those that were billed before."""
        known = (self._families[session] for session in found.sessions if session in self._families)
        family = next(chain(known, found.sessions), "")
        self._families.update(dict.fromkeys(found.sessions, family))
        seen = self._seen.setdefault(family, set())
        repeated = frozenset(found.responses & seen)
        seen |= found.responses
        return repeated


def with_repeats_marked(logs: Iterable[RawLog | CtxError]) -> Iterator[RawLog | CtxError]:
    billed = BilledResponses()
    for log in logs:
        if isinstance(log, RawLog) and log.kind == "event":
            yield replace(log, billed_before=billed.add(billed_ids(log)))
        else:
            yield log


def billed_ids(log: RawLog) -> BilledIds:
    for event in (value for raw in log.values if isinstance(value := parsed_or_none(raw.data), dict)):
        for application, words in _APPLICATIONS:
            if application.is_event(event):
                lines = (parsed_or_none(raw.data) for raw in log.values if any(word in raw.data for word in words))
                found: BilledIds = application.billed_ids(line for line in lines if isinstance(line, dict))
                return found
    return BilledIds(set())
