"""Reads the log of `ctx serve --log`. docs/serve.md describes the format.

Every request repeats its conversation's history, so rebuilding them all would take the square of the file's size.
Instead, requests that extend one another are found by hashes of their pieces, and only the longest is rebuilt.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from operator import sub
from typing import Any, NamedTuple

from ctxcli.core.errors import CtxError
from ctxcli.core.jsonio import dumps, loads
from ctxcli.core.transcript import Json
from ctxcli.formats.envelopes import CACHE_MARKS
from ctxcli.input.json_values import MAX_RECORD, RawValue

HEADER = {"format": "ctx-serve", "version": 1}
PROMPT_FIELDS = ("system", "instructions", "systemInstruction", "system_instruction")
HISTORY_FIELDS = ("messages", "input", "contents")

_DAMAGED = "this request is damaged, or uses a line that is"
LONG_HISTORY = 64  # messages
_SIMILAR_SIZE = 16  # bytes
_BRIEF_MESSAGES = 4  # enough to hold a request's last cache breakpoint
# A list's hash is a polynomial in its values' hashes, so it follows from its parts' however they are grouped.
_PRIME, _BASE = 2**61 - 1, 0x1234_5678_9ABC_DEF
_INVERSE = pow(_BASE, -1, _PRIME)


def is_log_line(value: Any) -> bool:
    """Whether this is the header, or else a piece, by which a log with a damaged header is still known."""
    return isinstance(value, dict) and (value.get("format") == HEADER["format"] or value.keys() == {"piece", "value"})


class _Piece(NamedTuple):
    content: "bytes | list[_Piece]"  # a value's JSON, or a list's parts
    length: int  # in values
    size: int  # about that of its JSON
    hash: int
    is_system: bool = False

    @classmethod
    def of_value(cls, value: Any) -> "_Piece":
        data = dumps(value)
        is_system = isinstance(value, dict) and value.get("role") in ("system", "developer")
        return cls(data, 1, len(data), hash(dumps(_without_marks(value))) % _PRIME, is_system)

    @classmethod
    def of_parts(cls, parts: list["_Piece"]) -> "_Piece":
        size, combined = sum(part.size + 8 for part in parts), 0
        if size > MAX_RECORD:  # a few damaged lines could stand for any amount of text
            raise ValueError
        for part in parts:
            combined = (combined * pow(_BASE, part.length, _PRIME) + part.hash) % _PRIME
        return cls(parts, sum(part.length for part in parts), size, combined)

    def newest_first(self) -> Iterator["_Piece"]:
        pending = [self]
        while pending:
            if isinstance((piece := pending.pop()).content, bytes):
                yield piece
            else:
                pending += piece.content

    def json(self, last: int | None = None) -> bytes:
        """A list can be limited to its `last` values."""
        if isinstance(self.content, bytes):
            return self.content
        return b"[%b]" % b",".join(reversed([value.json() for value in islice(self.newest_first(), last)]))


def _without_marks(value: Any) -> Any:
    """Clients move the cache breakpoint at every turn, and turn plain text into a part to bear it."""
    if not isinstance(value, dict):
        return value
    plain = {name: held for name, held in value.items() if name not in CACHE_MARKS}
    if isinstance(content := plain.get("content"), list):
        plain["content"] = parts = list(map(_without_marks, content))
        if len(parts) == 1 and isinstance(parts[0], dict) and parts[0].keys() == {"type", "text"}:
            plain["content"] = parts[0]["text"]
    return plain


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for inner in value if isinstance(value, list) else map(value.get, ("content", "parts", "text")):
            yield from _texts(inner)


@dataclass(frozen=True, slots=True)
class Request:
    line: int
    body: dict[str, _Piece]
    response: dict[str, _Piece]  # empty if it failed
    fields: Json  # of the record, beside those two

    @property
    def history(self) -> _Piece:
        return next((self.body[name] for name in HISTORY_FIELDS if name in self.body), _Piece([], 0, 0, 0))

    def record(self) -> RawValue:
        """The request and its response, as any other log of requests would hold them."""
        return RawValue(self._json({name: piece.json() for name, piece in self.body.items()}), self.line)

    def brief(self) -> Json:
        """As much of the record as its bill depends on."""
        body = {name: piece.json(_BRIEF_MESSAGES) for name, piece in self.body.items() if name != "tools"}
        record: Json = loads(self._json(body))
        return record

    @property
    def prompt(self) -> list[_Piece]:
        """The system prompt: a field of its own, or the first message."""
        first = self.history
        while isinstance(first.content, list) and first.content:
            first = first.content[0]
        return [self.body[name] for name in PROMPT_FIELDS if name in self.body] + [first] * first.is_system

    def prompt_text(self) -> str:
        return "\n".join(text for piece in self.prompt for text in _texts(loads(piece.json())))

    def has_prompt_of(self, other: "Request") -> bool:
        return [piece.hash for piece in self.prompt] == [piece.hash for piece in other.prompt]

    def continues(self, other: "Request") -> bool:
        """Whether a request whose history extends the other's can share its run.

        A clock in the prompt would have every request rebuilt. So in a long history, prompts of about one size count
        as one, and each bill says that it changed.
        """
        sizes = (sum(piece.size for piece in one.prompt) for one in (self, other))
        return self.has_prompt_of(other) or (self.history.length > LONG_HISTORY and abs(sub(*sizes)) <= _SIMILAR_SIZE)

    def prefix_keys(self) -> Iterator[int]:
        """A key for the tools and the history after the system prompt, and then one for each shorter history."""
        tools = [self.body[name].hash for name in ("tools", "functions") if name in self.body]
        history, length = self.history.hash, self.history.length
        if (prompt := self.prompt) and prompt[-1].is_system:
            length -= 1
            history = (history - prompt[-1].hash * pow(_BASE, length, _PRIME)) % _PRIME
        yield hash((*tools, history))
        for value in islice(self.history.newest_first(), length):
            history = (history - value.hash) * _INVERSE % _PRIME
            yield hash((*tools, history))

    def _json(self, body: dict[str, bytes]) -> bytes:
        response = {name: piece.json() for name, piece in self.response.items()}
        both = (b",".join(dumps(name) + b":" + data for name, data in one.items()) for one in (body, response))
        return b'{"request":{%b},"response":{%b}%b' % (*both, b"," * bool(self.fields) + dumps(self.fields)[1:])


class Damage(NamedTuple):
    raw: RawValue
    cause: str = ""  # none for a line that is not JSON, which is reported as in any other log


def requests(values: Iterable[RawValue], name: str, as_sent: bool) -> Iterator[Request | Damage]:
    """Each request as it came or, with `as_sent`, as the provider got it. Raises `CtxError` for a newer version."""
    pieces: dict[int, _Piece] = {}
    for raw in values:
        try:
            line = loads(raw.data)
        except ValueError:
            yield Damage(raw)
            continue
        try:
            if line.get("piece") == 0:  # several logs can be joined with cat
                pieces.clear()
            if "format" in line:
                if line["version"] != HEADER["version"]:
                    cause = f"its version is {line['version']!r:.20}, and this ctx reads version {HEADER['version']}"
                    raise CtxError(cause, f"{name}:{raw.line}", "Upgrade ctx.")
            elif "piece" not in line:
                yield _request(line, raw.line, pieces, as_sent)
            elif "value" in line:
                pieces.setdefault(line["piece"], _Piece.of_value(line["value"]))
            else:
                pieces.setdefault(line["piece"], _Piece.of_parts([pieces[part] for part in line["parts"]]))
        except (LookupError, TypeError, AttributeError, ValueError):
            if not (isinstance(line, dict) and "piece" in line):  # a piece is reported by the requests that use it
                yield Damage(raw, _DAMAGED)


def _request(line: Json, number: int, pieces: dict[int, _Piece], as_sent: bool) -> Request:
    fields: Json = {name: line[name] for name in ("timestamp", "latency_ms", "model") if name in line}
    if "sent" in line and not as_sent:
        fields["sent_tokens"] = line["tokens"]
    body, response = (
        {name: pieces[piece] for name, piece in numbers.items()}
        for numbers in (line["sent"] if as_sent and "sent" in line else line["request"], line.get("response", {}))
    )
    if sum(piece.size for piece in (*body.values(), *response.values())) > MAX_RECORD:
        raise ValueError
    return Request(number, body, response, fields)


class Run(NamedTuple):
    """Requests that each extend the one before. One that failed is a run by itself."""

    requests: list[Request]
    superseded: bool = False  # it failed, and its conversation went on without it


def runs(found: Iterable[Request | Damage], seen: set[int]) -> Iterator[Run | Damage]:
    """In the order of their first requests. `seen` gathers the requests of all files, so that a copy is left out."""
    started: list[tuple[list[Request], int | None]] = []  # each run, with the key of the request before it
    ending_in: dict[int, list[list[Request]]] = {}  # by the key of each answered request: the runs that stop there
    for request in found:
        if isinstance(request, Damage):
            yield request
            continue
        keys = request.prefix_keys()
        own = next(keys)
        identity = hash((own, dumps(request.fields), *(p.hash for p in (*request.prompt, *request.response.values()))))
        if identity in seen and request.response:
            continue
        seen.add(identity)
        parent = next((key for key in keys if key in ending_in), None)
        # Where conversations began alike, only their replies tell them apart, which `joining` looks at.
        open_runs = [] if parent is None else ending_in[parent]
        if request.response and len(open_runs) == 1 and request.continues(open_runs[0][-1]):
            run = open_runs.pop()
        else:
            started.append((run := [], parent))
        run.append(request)
        if request.response:
            ending_in.setdefault(own, []).append(run)
    for run, parent in started:
        went_on = next(run[0].prefix_keys()) in ending_in or (parent is not None and not ending_in[parent])
        yield Run(run, superseded=went_on and not run[0].response)
