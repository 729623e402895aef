"""Joins per-request records, and the model calls in traces, into conversations, in whatever order they were logged.

A record extends another when its history starts with that one's request and a reply. Of such a run only the longest
record is read in full; the others add what their replies were billed. A record also follows another when it carries on
from that one's reply with an edited history. That begins a new context, so each request is still there as it was sent.
A request that failed is read only if its conversation ends there.
"""

import pickle
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from hashlib import blake2b
from itertools import chain, groupby, product
from operator import itemgetter
from typing import TYPE_CHECKING, Any, NamedTuple

from ctxcli.core.errors import CtxError
from ctxcli.core.jsonio import dumps, loads, parse
from ctxcli.core.transcript import SYNTHETIC, Json, LogFields, Message, Transcript
from ctxcli.formats.entries import GROUP_KEYS, Entries
from ctxcli.formats.exchanges import is_exchange, reply_of
from ctxcli.formats.fields import Malformed, identifier
from ctxcli.formats.records import Origin, read_record
from ctxcli.formats.traces import calls, read_spans
from ctxcli.input.json_values import RawValue
from ctxcli.input.serve_log import Request
from ctxcli.input.spill import scratch_database
from ctxcli.input.splitting import RawLog

if TYPE_CHECKING:
    from sqlite3 import Connection

_RANDOM_ID = 16  # characters: a shorter call id may be a mere count
_TELLING_TEXT = 80  # characters: a shorter question and answer may recur in other conversations
# `first` and `other_end` hold for the two ends of a conversation. `keys` are the digests by which a record is found.
_SCHEMA = """
CREATE TABLE logs (id INTEGER PRIMARY KEY, log BLOB);
CREATE TABLE records (
    id INTEGER PRIMARY KEY, length INTEGER, time REAL, request BLOB, answered INTEGER, record BLOB, identity BLOB UNIQUE
);
CREATE TABLE links (
    id INTEGER PRIMARY KEY, first INTEGER, other_end INTEGER, parent INTEGER, edited INTEGER DEFAULT 0,
    extended INTEGER DEFAULT 0, settled INTEGER DEFAULT 0, superseded INTEGER DEFAULT 0
);
CREATE TABLE keys (key BLOB, extended INTEGER, time REAL, id INTEGER);
"""
# They are built faster once all the rows are there.
_INDEXES = """
CREATE INDEX attempts ON records (request);
CREATE INDEX by_key ON keys (key, extended, time, id);
CREATE INDEX by_record ON keys (id);
"""


class _ReplyKeys(NamedTuple):
    """Digests of a reply and what came before it, surest first. By them a later record finds the reply's own."""

    exact: bytes | None = None  # the whole request, and the reply
    unique: bytes | None = None  # the reply with little else, where it could not well be another conversation's
    request: bytes | None = None  # the request alone, as a client may reword the reply
    outline: bytes | None = None  # the request without system prompts and results' text, and the reply


class _Record(NamedTuple):
    length: int  # messages in its first request
    request: bytes
    tools: bytes
    time: float
    ended: float
    identity: bytes | None  # the same for two copies of one record
    bills: bytes | None  # its replies' log fields by position, pickled, as they are slow to unpickle; None if it failed
    reply: _ReplyKeys
    previous: _ReplyKeys  # of the last reply in its history
    older: list[bytes]  # `exact` and `request` of the replies before that, newest first


def joined(logs: Iterable[RawLog | CtxError], format: str | None) -> Iterator[RawLog | CtxError]:
    remaining = (found for log in logs for found in _with_records(log, format))
    for first in remaining:
        if first[1]:
            break
        yield first[0]
    else:
        return
    # From here on nothing can go out until the end, or it would overtake the conversations still open.
    with scratch_database() as database:
        database.executescript(_SCHEMA)
        for id, (log, record) in enumerate(chain([first], remaining)):
            _store(database, id, log, record)
        database.executescript(_INDEXES)
        _link(database)
        yield from _conversations(database)


def _with_records(log: RawLog | CtxError, format: str | None) -> Iterator[tuple[RawLog | CtxError, _Record | None]]:
    """The log with its record, if it is one. Requests of its `run` that it cannot bill follow as logs of their own."""
    if isinstance(log, CtxError) or not log.may_hold_response:
        yield log, None
        return
    while True:
        exchange = _read_exchange(log, format)
        bills, left = _bills_of(log.run, exchange[1].messages) if exchange else ({}, log.run[:-1])
        yield replace(log, bills=bills, run=()), exchange and _as_record(*exchange, bills)
        if not left:
            return
        log = replace(log, id=f"{log.path}:{left[0].line}", values=[left[-1].record()], run=left)


def _read_exchange(log: RawLog, format: str | None) -> tuple[Json, Transcript] | None:
    """A message's `line` is the number of its entry in the request."""
    try:
        value = loads(log.values[0].data)
        if isinstance(value, dict) and is_exchange(value):
            return value, read_record(value, Origin("", lines=range(1, len(log.values[0].data))), format, bills={})
    except (ValueError, CtxError):
        pass  # reading it in earnest will report this, in its turn
    return None


def _bills_of(run: Sequence[Request], messages: list[Message]) -> tuple[dict[int, LogFields], list[Request]]:
    """Each request's bill, by the position of its reply in `messages`; and the requests whose replies are not there."""
    if len(run) < 2 or not _ends_in_reply(messages):
        return {}, list(run[:-1])
    replies = {m.line: position for position, m in reversed(list(enumerate(messages[:-1]))) if m.role == "assistant"}
    replies[run[-1].history.length + 1] = len(messages) - 1
    bills, left, before = {}, [], 0
    prompt_text = lru_cache(maxsize=2)(lambda at: run[at].prompt_text())  # so that each text is held once
    for at, request in enumerate(run):
        position, reply = replies.get(request.history.length + 1), None
        with suppress(Malformed):
            reply = reply_of(request.brief(), Entries(()))
        if reply and position is not None:
            edit = None if request.has_prompt_of(run[before]) else (prompt_text(before), prompt_text(at))
            bills[position], before = replace(reply.log, prompt_edit=edit), at
        elif request is not run[-1]:
            left.append(request)
    return bills, left


def _ends_in_reply(messages: list[Message]) -> bool:
    return messages[-1].role == "assistant" and messages[-1].log.billed


def _as_record(value: Json, transcript: Transcript, bills: dict[int, LogFields]) -> _Record:
    """With `bills` it stands for a run of requests: it follows what the first did, and ends as the last does."""
    messages, group = transcript.messages, identifier(value, *GROUP_KEYS)
    reply = messages.pop() if _ends_in_reply(messages) else None
    start = min(bills, default=len(messages))
    request, owner = _digest(b"", group), _digest(b"", group, transcript.user)
    outline, asked, history = owner, "", []
    for position, message in enumerate(messages):
        if message.role == "assistant" and position < start:
            history.append((message, request, outline, asked))
        # These leave out what clients change at will: cache marks, parts or plain text, spacing, reasoning.
        asked, calls = _text(message), [(call.id, call.name, call.arguments) for call in message.calls]
        request = _digest(request, message.role, asked, calls, len(message.media))
        if not message.is_system:
            outline = _digest(outline, message.role, "" if message.role == "tool" else asked)
    own = _reply_keys(reply, request, outline, asked, owner, bool(group)) if reply else _ReplyKeys()
    previous = _reply_keys(*history.pop(), owner, bool(group)) if history else _ReplyKeys()
    if group and not any(_text(message) or message.calls or message.media for message in messages):
        # A log that leaves out the text has only the conversation's id to go by.
        own, previous = own._replace(unique=owner if reply else None), _ReplyKeys(unique=owner)
    older = [key for message, before, *_ in reversed(history) for key in (_exact_key(message, before), before)]
    tools = _digest(b"", repr(transcript.envelope.tools))
    fields = reply.log if reply else LogFields()
    identity = _digest(own.exact, fields.id) if own.exact and fields.id else None
    pickled = pickle.dumps({len(messages): fields} | bills) if reply else None
    began, ended = bills.get(start, fields).timestamp or 0, fields.timestamp or 0
    return _Record(start, request, tools, began, ended, identity, pickled, own, previous, older)


def _text(message: Message) -> str:
    return "".join(message.texts).strip()


def _exact_key(reply: Message, request: bytes) -> bytes:
    return _digest(request, "reply", _text(reply), [(call.id, call.name) for call in reply.calls])


def _reply_keys(reply: Message, request: bytes, outline: bytes, asked: str, owner: bytes, has_id: bool) -> _ReplyKeys:
    """`asked` is the text before the reply. `has_id` says whether `owner` stands for one conversation."""
    text, ids = _text(reply), [call.id for call in reply.calls if not call.id.startswith(SYNTHETIC)]
    unique = None
    if has_id or any(len(id) >= _RANDOM_ID for id in ids):
        unique = _digest(owner, "alone", text, ids)
    elif text and len(asked) + len(text) >= _TELLING_TEXT:
        unique = _digest(owner, "asked", asked, text)
    names = [call.name for call in reply.calls]
    return _ReplyKeys(_exact_key(reply, request), unique, request, _digest(outline, "outline", text, names))


def _digest(start: bytes, *values: object) -> bytes:
    return blake2b(start + dumps(values), digest_size=16).digest()


def _store(database: "Connection", id: int, log: RawLog | CtxError, record: _Record | None) -> None:
    if record and isinstance(log, RawLog):
        log = log if record.bills else replace(log, failed=True)
        row = (
            id,
            record.length,
            record.time,
            record.request,
            bool(record.bills),
            pickle.dumps(record),
            record.identity,
        )
        if not database.execute("INSERT OR IGNORE INTO records VALUES (?, ?, ?, ?, ?, ?, ?)", row).rowcount:
            return
        keys = ((key, record.ended, id) for key in record.reply if key)
        database.executemany("INSERT INTO keys VALUES (?, 0, ?, ?)", keys)
    database.execute("INSERT INTO links (id, first, other_end) VALUES (?, ?, ?)", (id, id, id))
    database.execute("INSERT INTO logs VALUES (?, ?)", (id, pickle.dumps(log)))


def _link(database: "Connection") -> None:
    """The surest links are made first. Requests that failed take what is left."""
    database.execute("""
        UPDATE links SET superseded = 1, settled = 1 WHERE id IN (
            SELECT id FROM records AS own WHERE NOT answered
            AND EXISTS (SELECT 1 FROM records WHERE request = own.request AND (answered OR id < own.id)))""")
    query = "SELECT id, record FROM records JOIN links USING (id) WHERE answered = ? AND NOT settled ORDER BY "
    for answered, kind in product((True, False), (*_ReplyKeys._fields, "older")):
        after_edit = kind in ("unique", "outline")
        order = "time, length, id" if after_edit else "length, time, id"
        for id, held in database.execute(query + order, (answered,)):
            record = pickle.loads(held)
            if after_edit:
                _follow_edit(database, id, record, getattr(record.previous, kind))
            else:  # an older reply is the newest one to be found when the records in between are missing
                _extend(database, id, record, record.older if kind == "older" else [getattr(record.previous, kind)])


def _extend(database: "Connection", id: int, record: _Record, keys: list[bytes]) -> None:
    query = "SELECT id, extended FROM keys WHERE key = ? ORDER BY extended, time, id LIMIT 1"
    found = next(filter(None, (database.execute(query, (key,)).fetchone() for key in keys)), None)
    if found and found[1]:  # a fork is a conversation of its own
        database.execute("UPDATE links SET settled = 1, superseded = ? WHERE id = ?", (not record.bills, id))
    elif found:
        _attach(database, id, found[0], edited=_stored(database, "record", found[0]).tools != record.tools)


def _follow_edit(database: "Connection", id: int, record: _Record, key: bytes | None) -> None:
    query = "SELECT id FROM keys WHERE key = ? AND extended = 0 AND time <= ? ORDER BY time, id LIMIT 2"
    for (parent,) in database.execute(query, (key, record.time or float("inf"))).fetchall():
        if _attach(database, id, parent, edited=True):
            return


def _attach(database: "Connection", id: int, parent: int, edited: bool) -> bool:
    """Puts the conversation that starts with `id` after the one that ends with `parent`, unless they are the same."""
    query = "SELECT first, other_end FROM links WHERE id = ?"
    (own_first, end), (first, start) = (database.execute(query, (one,)).fetchone() for one in (id, parent))
    if start == id:
        return False
    ends = [(min(first, own_first), end, start), (min(first, own_first), start, end)]
    database.executemany("UPDATE links SET first = ?, other_end = ? WHERE id = ?", ends)
    database.execute("UPDATE links SET parent = ?, edited = ?, settled = 1 WHERE id = ?", (parent, edited, id))
    for table in ("links", "keys"):
        database.execute(f"UPDATE {table} SET extended = 1 WHERE id = ?", (parent,))
    return True


def _stored(database: "Connection", column: str, id: int) -> Any:
    return pickle.loads(database.execute(f"SELECT {column} FROM {column}s WHERE id = ?", (id,)).fetchone()[0])


def _conversations(database: "Connection") -> Iterator[RawLog | CtxError]:
    query = "SELECT id, first, parent, edited, superseded FROM links WHERE NOT extended ORDER BY first"
    for id, first, parent, edited, superseded in database.execute(query):
        log = _stored(database, "log", id)
        if parent is None:
            yield replace(log, superseded=True) if superseded else log
            continue
        contexts: list[tuple[RawLog, dict[int, LogFields]]] = [(log, {})]  # newest first
        while parent is not None:
            if edited:
                contexts.append((_stored(database, "log", parent), {}))
            else:
                contexts[-1][1].update(pickle.loads(_stored(database, "record", parent).bills))
            parent, edited = database.execute("SELECT parent, edited FROM links WHERE id = ?", (parent,)).fetchone()
        *earlier, live = (replace(one, bills={**bills, **(one.bills or {})}) for one, bills in reversed(contexts))
        yield replace(live, id=_stored(database, "log", first).id, earlier=tuple(earlier))


def with_traces_read(logs: Iterable[RawLog | CtxError]) -> Iterator[RawLog | CtxError]:
    """The other logs as they come, and then the traces' conversations. A trace's spans can be in several files."""
    with scratch_database() as database:
        database.execute("CREATE TABLE traces (trace TEXT UNIQUE)")
        database.execute("CREATE TABLE spans (trace TEXT, id TEXT, span BLOB, UNIQUE (trace, id))")
        for log in logs:
            if not (isinstance(log, RawLog) and log.kind == "trace" and _store_spans(database, log)):
                yield log
        yield from joined(_records_of_spans(database), "openai-chat")


def _store_spans(database: "Connection", log: RawLog) -> bool:
    """False if it has a fault, which reading it again in its turn will report."""
    raw = log.values[0]
    try:
        format, spans = read_spans(parse(raw.data)[0], "")
    except (ValueError, CtxError):
        return False
    for span in spans:  # exports overlap, so a span that is already there is left out
        database.execute("INSERT OR IGNORE INTO traces VALUES (?)", (span.trace,))
        row = (span.trace, span.id or None, pickle.dumps((span, format, log.path, raw.line)))
        database.execute("INSERT OR IGNORE INTO spans VALUES (?, ?, ?)", row)
    return True


def _records_of_spans(database: "Connection") -> Iterator[RawLog]:
    query = "SELECT trace, span FROM traces CROSS JOIN spans USING (trace) ORDER BY traces.rowid"
    for _, rows in groupby(database.execute(query), itemgetter(0)):
        found = [pickle.loads(row[1]) for row in rows]
        places = {id(span): place for span, *place in found}
        for span, record in calls.records([span for span, *_ in found]):
            format, path, line = places[id(span)]
            yield RawLog(f"{path}#{span.id}", path, "record", [RawValue(dumps(record), line)], traced_by=format)
