"""opencode's sessions, from its database or from `opencode export`. A reply holds its calls and their results."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from ctxcli.core.errors import CtxError
from ctxcli.core.jsonio import loads
from ctxcli.core.transcript import Json, LogFields, Message
from ctxcli.core.usage import Usage
from ctxcli.formats.apis import chat
from ctxcli.formats.apps.history import billed_once, repeated
from ctxcli.formats.as_chat import logged, result_message, to_chat
from ctxcli.formats.entries import Converted, Entries, number
from ctxcli.formats.fields import child, children, first, identifier, optional, role_of
from ctxcli.formats.format import Application, Folder

_COMPACTION_PROMPT = "What did we do so far?"  # what opencode sends for a compaction part
_UNFINISHED = "[Tool execution was interrupted]"


def convert(entries: Entries, record: Json) -> Converted:
    session = child(record, "info")
    contexts: list[list[Message]] = [[]]
    starts: dict[str | None, int] = {}  # where each message begins in the live context
    asked, tail = 0, None  # for the latest compaction: where it was asked for, and the first message that it keeps
    for position, raw in enumerate(entries):
        info, parts, live = child(raw, "info"), children(raw, "parts"), contexts[-1]
        log = LogFields(identifier(info, "id"), entries.timestamp(child(info, "time"), "created"))
        starts[log.id] = len(live)
        if role_of(info) != "assistant":
            if compaction := next((part for part in parts if part.get("type") == "compaction"), None):
                asked, tail = len(live), identifier(compaction, "tail_start_id")
            live += _messages("user", parts, position, log, entries)
            continue
        agent = identifier(info, "agent", "mode") if session.get("parentID") else None
        log = replace(log, model=identifier(info, "modelID"), agent=agent)
        for step in _steps(parts):
            finish = (
                step[-1] if step and step[-1].get("type") == "step-finish" else {} if len(step) < len(parts) else info
            )
            live += _messages("assistant", step, position, _billed(log, finish, entries), entries)
        if info.get("summary") is True and not info.get("error"):
            kept = live[starts[tail] : asked] if tail and tail in starts else []
            contexts.append(live[asked:] + kept)
            starts, asked, tail = {}, 0, None
    if (undone := identifier(child(session, "revert"), "messageID")) and starts.get(undone):
        contexts.append(contexts[-1][: starts[undone]])
    id, title = identifier(session, "id"), identifier(session, "title")
    title = None if title and title.startswith("New session - ") else title
    return Converted(billed_once(contexts), id=id, project=identifier(session, "directory"), title=title)


def _steps(parts: list[Json]) -> Iterator[list[Json]]:
    """The parts of each request. Older versions put several requests in one message."""
    ends = [index + 1 for index, part in enumerate(parts) if part.get("type") == "step-finish"] or [len(parts)]
    for start, end in zip([0, *ends], ends, strict=False):
        yield parts[start:end]


def _billed(log: LogFields, finish: Json, entries: Entries) -> LogFields:
    """A request that failed has no tokens. A fork copies a reply's time and tokens, but gives it a new id."""
    if not (usage := _usage(finish, entries)):
        return replace(log, billed=False)
    return replace(log, usage=usage, bill_id=f"opencode/{log.timestamp}/{usage.input_tokens}/{usage.output_tokens}")


def _usage(finish: Json, entries: Entries) -> Usage | None:
    """`input` leaves out the cache, and `output` the reasoning unless the total shows otherwise."""
    tokens = child(finish, "tokens")
    names = {
        "input": "input_tokens",
        "output": "output_tokens",
        "reasoning": "reasoning_tokens",
        "total": "total_tokens",
    }
    raw = {names.get(key, key): figure for key, figure in tokens.items() if key != "cache"}
    raw |= {f"cache_{key}_input_tokens": figure for key, figure in child(tokens, "cache").items()}
    raw.setdefault("total_tokens", sum(figure for figure in raw.values() if type(figure) is int))
    return entries.usage({"tokens": raw | {"cost": number(finish, "cost")}}, "tokens")


def _messages(role: str, parts: list[Json], position: int, log: LogFields, entries: Entries) -> list[Message]:
    content, results = [], []
    for index, part in enumerate(parts):
        kind, state = part.get("type"), child(part, "state")
        if kind in ("text", "reasoning") and not part.get("ignored"):
            content.append({"type": kind, "text": optional(part, "text", str) or ""})
        elif kind == "compaction":
            content.append({"type": "text", "text": _COMPACTION_PROMPT})
        elif kind == "file" and part.get("mime") not in (
            "text/plain",
            "application/x-directory",
        ):  # those are text parts
            content.append({"type": "file", "mediaType": part.get("mime"), "url": part.get("url")})
        elif kind == "tool":
            id = identifier(part, "callID") or f"call_{position}_{index}"
            content.append({"type": "tool_call", "id": id, "name": part.get("tool"), "input": state.get("input")})
            output = optional(state, "error", str) or optional(state, "output", str)
            result = logged(result_message(id, _UNFINISHED if output is None else output), entries, LogFields())
            results.append(replace(result, flagged_error=state.get("status") == "error"))
    if not content and not log.usage:
        return []
    message = logged(to_chat({"content": content}, role, position)[-1], entries, log)
    return [message if log.billed else repeated(message), *results]


def sessions_in(path: str) -> Iterator[Json]:
    """Each session of the database as `opencode export` prints it, oldest first."""
    import sqlite3

    try:
        with closing(sqlite3.connect(f"{Path(path).absolute().as_uri()}?mode=ro", uri=True)) as database:
            query = "SELECT id, parent_id, directory, title, revert FROM session ORDER BY time_created, id"
            for id, parent, folder, title, revert in database.execute(query).fetchall():
                parts: dict[str, list[Json]] = {}
                query = "SELECT message_id, data FROM part WHERE session_id = ? ORDER BY id"
                for message, data in database.execute(query, (id,)):
                    parts.setdefault(message, []).append(loads(data))
                query = "SELECT id, data FROM message WHERE session_id = ? ORDER BY time_created, id"
                messages = [
                    {"info": loads(data) | {"id": message}, "parts": parts.get(message, [])}
                    for message, data in database.execute(query, (id,))
                ]
                info = {"id": id, "parentID": parent, "directory": folder, "title": title}
                yield {"info": info | {"revert": revert and loads(revert)}, "messages": messages}
    except (sqlite3.Error, ValueError, TypeError) as error:
        raise CtxError(f"it cannot be read as opencode's database: {error}", path) from None


def key_in(record: Json) -> str | None:
    is_own = isinstance(record.get("messages"), list) and str(first(record.get("info"), "id")).startswith("ses")
    return "messages" if is_own else None


_FOLDER = Folder("~/.local/share/opencode", {"XDG_DATA_HOME": "opencode"}, ("opencode*.db",))
FORMAT = Application("opencode", chat.FORMAT, convert, key_in=key_in, folder=_FOLDER, database=sessions_in)
