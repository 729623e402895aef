"""What the Agent SDK streams, and `claude -p --output-format json` prints: Claude Code's messages, then a result."""

import re
from dataclasses import replace
from typing import Annotated, Any

from msgspec import Meta, Struct, field

from ctxcli.core.transcript import Json
from ctxcli.core.usage import Usage
from ctxcli.formats.apis import anthropic
from ctxcli.formats.apps.claude_code import SessionEvent, SessionLedger, SessionReply, conversation
from ctxcli.formats.apps.history import shares
from ctxcli.formats.apps.ledger import as_usage
from ctxcli.formats.entries import Converted, Entries
from ctxcli.formats.fields import identifier
from ctxcli.formats.format import Application
from ctxcli.pricing.families import bare_name

_Count = Annotated[int, Meta(ge=0, lt=2**53)]
_OWN_FIELDS = {"subtype", "parent_tool_use_id", "rate_limit_info"}


class _Spent(Struct, rename="camel"):
    """The running totals for one model."""

    input_tokens: _Count = 0
    cache_read_input_tokens: _Count = 0
    cache_creation_input_tokens: _Count = 0
    long_lived_tokens: _Count = field(default=0, name="cacheCreationEphemeral1hInputTokens")
    output_tokens: _Count = 0
    web_search_requests: _Count = 0
    cost: float = field(default=0.0, name="costUSD")

    def minus(self, before: "_Spent") -> "_Spent":
        return _Spent(*(getattr(self, name) - getattr(before, name) for name in self.__struct_fields__))


class _Event(SessionEvent, gc=False):
    subagent: str | None = field(default=None, name="parent_tool_use_id")
    agent_name: str | None = field(default=None, name="subagent_type")
    session_id: str | None = field(default=None, name="session_id")
    usage: Any = None
    model_usage: dict[str, _Spent] | None = None
    spent_in_run: dict[str, _Spent] | None = field(default=None, name="model_usage_since_last_result")
    run_cost: float | None = field(default=None, name="total_cost_usd")


class _Ledger(SessionLedger):
    Event = _Event

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._settled = 0  # replies that a result has accounted for
        self._spent: dict[str | None, dict[str, _Spent]] = {}  # the latest totals of each session

    def add_other(self, event: Any) -> None:
        if event.type == "result":
            self._settle_run(event)

    def _settle_run(self, result: _Event) -> None:
        """A stream's lines have only opening output counts. Its `result` sums the main thread, and then each model."""
        replies = [reply for reply in self.replies[self._settled :] if reply.usage]
        main, total = [reply for reply in replies if not reply.agent], self.usage(result.usage)
        if total:
            _share_output(main, total.output_tokens)
        totals, before = result.model_usage or {}, self._spent.get(result.session_id, {})
        shown = max(
            total.input_tokens if total else 0, sum(reply.usage.input_tokens for reply in replies if reply.usage)
        )
        spent, self._spent[result.session_id] = result.spent_in_run or _spent_since(before, totals, shown), totals
        for model, figures in spent.items():
            own = [reply for reply in replies if _is_same_model(reply.model or "", model)]
            takers = [reply for reply in own if reply.agent or not total]
            if unlogged := _unlogged(model, figures, own):
                unlogged.at, unlogged.message_id = replies[-1].at if replies else None, result.uuid
                takers.append(unlogged)
                own.append(unlogged)
                self.replies.append(unlogged)
            known = sum(reply.usage.output_tokens for reply in own if reply.usage and reply not in takers)
            _share_output(takers, figures.output_tokens - known)
            if own:
                own[-1].searches += max(0, figures.web_search_requests - sum(map(_searches_billed, own)))
        if total and not replies and not spent:
            self.replies.append(SessionReply(None, None, None, replace(total, summed=True), is_final=True))
        cost = sum(figures.cost for figures in spent.values()) if spent else result.run_cost
        self.stated_usd, self._settled = (self.stated_usd or 0) + (cost or 0), len(self.replies)


def _spent_since(before: dict[str, _Spent], totals: dict[str, _Spent], least_input: int) -> dict[str, _Spent]:
    """Totals run on from the session's last result, unless that would leave this run less than `least_input`."""
    since = {model: figures.minus(before.get(model, _Spent())) for model, figures in totals.items()}
    sent = sum(
        one.input_tokens + one.cache_read_input_tokens + one.cache_creation_input_tokens for one in since.values()
    )
    return since if sent >= least_input and all(one.output_tokens >= 0 for one in since.values()) else totals


def _is_same_model(name: str, other: str) -> bool:
    """A response names the dated model, and the totals name it as it was asked for."""
    return len({re.sub(r"-\d{8}$", "", bare_name(one)) for one in (name, other)}) == 1


def _searches_billed(reply: SessionReply) -> int:
    return int(dict(as_usage(reply.usage).units).get("web_searches", 0)) if reply.usage else 0


def _unlogged(model: str, spent: _Spent, logged: list[SessionReply]) -> SessionReply | None:
    """The requests that are in a model's totals but not in the stream, as one."""
    usages = [reply.usage for reply in logged if reply.usage]
    plain = max(0, spent.input_tokens - sum(usage.plain_input for usage in usages))
    read = max(0, spent.cache_read_input_tokens - sum(usage.cache_read for usage in usages))
    write = max(0, spent.cache_creation_input_tokens - sum(one.cache_write + one.cache_write_long for one in usages))
    long = min(write, max(0, spent.long_lived_tokens - sum(usage.cache_write_long for usage in usages)))
    if not plain + read + write:
        return None
    size = max((reply.size for reply in logged), default=0)
    return SessionReply(None, model, None, Usage(plain, read, write - long, long, summed=True), "other", size=size)


def _share_output(replies: list[SessionReply], output: int) -> None:
    """Shares a total out by length, among the replies that do not have their final usage."""
    output -= sum(reply.usage.output_tokens for reply in replies if reply.is_final and reply.usage)
    waiting = [reply for reply in replies if not reply.is_final]
    for reply, share in zip(waiting, shares(max(0, output), [1 + reply.size for reply in waiting]), strict=True):
        reply.usage, reply.is_final = reply.usage and replace(as_usage(reply.usage), output=share, reasoning=0), True


def convert(entries: Entries, record: Json) -> Converted:
    return conversation(entries, _Ledger(entries.path))


def is_event(value: Json) -> bool:
    is_streamed = "session_id" in value and value.keys().isdisjoint(("sessionId", "role"))
    kinds = ("system", "user", "assistant", "result", "stream_event", "rate_limit_event")
    return (
        is_streamed
        and value.get("type") in kinds
        and (isinstance(value.get("message"), dict) or not _OWN_FIELDS.isdisjoint(value))
    )


def run_of(opening: Json, closing: Json) -> tuple[str, float] | None:
    """`--output-format json` prints the result alone. A stream shows by itself what its run added."""
    session, total = identifier(opening, "session_id"), closing.get("total_cost_usd")
    return (session, total) if session and opening.get("type") == "result" and isinstance(total, float) else None


FORMAT = Application("agent-sdk", anthropic.FORMAT, convert, is_event, ledger=_Ledger, run_of=run_of)
