"""What `codex exec --json` prints: the agent's actions, with usage only as a running total after each turn."""

from ctxcli.core.transcript import Json, LogFields, Message
from ctxcli.formats.apis import chat
from ctxcli.formats.apps.history import with_usage_shared_out
from ctxcli.formats.as_chat import call_message, logged, result_message
from ctxcli.formats.entries import Converted, Entries
from ctxcli.formats.fields import child, first, identifier, json_text, optional, without
from ctxcli.formats.format import Application

_EVENTS = ("thread.started", "turn.started", "turn.completed", "turn.failed", "item.started", "item.completed")
_RESULT_KEYS = ("aggregated_output", "result", "error", "agents_states")
_PROMPT_CHARS = 40_000  # roughly, Codex's instructions and tools, which every request has and the stream lacks


def convert(entries: Entries, record: Json) -> Converted:
    threads: dict[str | None, list[Message]] = {}
    totals: dict[str | None, Json] = {}
    thread, turn = None, list[Message]()
    for position, event in enumerate(entries):
        kind = event.get("type")
        if kind == "thread.started":
            threads.setdefault(thread, []).extend(turn)
            thread, turn = identifier(event, "thread_id"), []
        elif kind == "item.completed":
            _add_item(turn, child(event, "item"), f"call_{position}", entries)
        elif kind == "turn.completed":
            total = child(event, "usage")
            if usage := entries.usage({"usage": _since(totals.get(thread, {}), total)}, "usage"):
                if not turn or turn[-1].role != "assistant":
                    turn.append(logged({"role": "assistant", "content": ""}, entries, LogFields()))
                turn = with_usage_shared_out(turn, usage, _PROMPT_CHARS)
                entries.doubt_usage("codex exec reports only a turn's total usage, so the requests in it are estimated")
            threads.setdefault(thread, []).extend(turn)
            totals[thread], turn = total, []
    threads.setdefault(thread, []).extend(turn)
    return Converted(list(threads.values()), id=next(filter(None, threads), None))


def _since(before: Json, total: Json) -> Json:
    """A resumed thread's total includes its earlier turns."""
    added = {
        name: figure - before[name] for name, figure in total.items() if type(figure) is type(before.get(name)) is int
    }
    return total | added if all(figure >= 0 for figure in added.values()) else total


def _add_item(turn: list[Message], item: Json, call_id: str, entries: Entries) -> None:
    kind = identifier(item, "type", "item_type") or "tool"
    if kind in ("agent_message", "assistant_message"):
        turn.append(logged({"role": "assistant", "content": optional(item, "text", str) or ""}, entries, LogFields()))
    elif kind not in ("reasoning", "error"):
        said = turn.pop().text if turn and turn[-1].role == "assistant" else None  # in the same response as the call
        arguments = json_text(without(item, "id", "type", "status", "exit_code", *_RESULT_KEYS))
        result = next((item[key] for key in _RESULT_KEYS if item.get(key) is not None), item.get("status"))
        wires = (
            call_message(said, [(call_id, identifier(item, "tool") or kind, arguments)]),
            result_message(call_id, result if isinstance(result, str) else json_text(result)),
        )
        turn += (logged(wire, entries, LogFields()) for wire in wires)


def is_event(value: Json) -> bool:
    return value.get("type") in _EVENTS and "role" not in value


def run_of(opening: Json, closing: Json) -> tuple[str, float] | None:
    thread, total = identifier(opening, "thread_id"), first(closing.get("usage"), "input_tokens")
    return (thread, total if type(total) is int else 0) if thread and is_event(opening) else None


FORMAT = Application("codex-exec", chat.FORMAT, convert, is_event=is_event, run_of=run_of)
