"""SWE-agent's trajectories: a chat history, with usage recorded only as sums over the whole run."""

from typing import Any

from ctxcli.core.transcript import Json, LogFields, Message
from ctxcli.core.usage import Usage
from ctxcli.formats.apis import chat
from ctxcli.formats.apps.history import limit_repeats, repeated, with_usage_shared_out
from ctxcli.formats.as_chat import logged, to_chat
from ctxcli.formats.entries import Converted, Entries, number
from ctxcli.formats.fields import child, children, decoded, first, identifier, listed, role_of
from ctxcli.formats.format import Application


def key_in(record: Json) -> str | None:
    return "history" if isinstance(record.get("history"), list) and "trajectory" in record else None


def convert(entries: Entries, record: Json) -> Converted:
    config = decoded(record.get("replay_config"))
    model = _text(first(first(first(config, "agent"), "model"), "name"))
    messages = []
    for position, raw in enumerate(entries):
        answered = next(iter(listed(raw.get("tool_call_ids"))), None)
        wires = to_chat({"tool_call_id": answered, **raw}, role_of(raw), position)
        messages += [logged(wire, entries, LogFields(billed=not raw.get("is_demo"))) for wire in wires]
    made = sum(map(_is_call, messages))
    for step in children(record, "trajectory")[made:]:  # the history can stop short of the last reply
        if reply := _text(step.get("response")):
            messages.append(logged({"role": "assistant", "content": reply}, entries, LogFields()))
    messages = _with_usage(messages, child(child(record, "info"), "model_stats"), entries)
    repository = first(first(first(config, "env"), "repo"), "repo_name", "github_url", "path")
    return Converted([messages], model, project=_text(repository) or identifier(record, "environment"))


def _text(value: Any) -> str | None:
    return value if isinstance(value, str) else None


def _is_call(message: Message) -> bool:
    return message.role == "assistant" and message.log.billed


def _with_usage(messages: list[Message], stats: Json, entries: Entries) -> list[Message]:
    """Shares the sums out by length. A run that was replayed from a file has zeros, and is counted instead."""
    calls, sent, received = (int(number(stats, key) or 0) for key in ("api_calls", "tokens_sent", "tokens_received"))
    calls = calls or sum(map(_is_call, messages))
    if not messages or not 0 < calls <= sent or received < 0:
        return messages
    limit_repeats(calls)
    # A reply that the agent rejected and asked for again is not in the history.
    missing = calls - sum(map(_is_call, messages))
    messages = messages + [logged({"role": "assistant", "content": ""}, entries, LogFields()) for _ in range(missing)]
    unpaid = set([message for message in messages if _is_call(message)][calls:])
    total = Usage(sent, output=received, billed_usd=number(stats, "instance_cost") or None)
    entries.doubt_usage("SWE-agent records only a run's total usage, so each request's share is estimated by length")
    return with_usage_shared_out([repeated(one) if one in unpaid else one for one in messages], total)


FORMAT = Application("swe-agent", chat.FORMAT, convert, key_in=key_in)
