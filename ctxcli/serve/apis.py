"""The providers' APIs as HTTP shows them: the paths that hold a conversation, compressed bodies, replies and errors."""

import re
import sys
import zlib
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Literal, NamedTuple
from urllib.parse import unquote

import brotli

from ctxcli.core.jsonio import loads
from ctxcli.core.transcript import Json
from ctxcli.formats.fields import Malformed
from ctxcli.formats.registry import api_format_of

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

Purpose = Literal["reply", "count", "compact"]

_GEMINI_MODEL = r"[mM]odels/(?P<model>[^/:]+):"
_PATHS: tuple[tuple[str, str, Purpose], ...] = (
    ("/chat/completions", "openai-chat", "reply"),
    ("/responses", "openai-responses", "reply"),
    ("/responses/input_tokens", "openai-responses", "count"),
    ("/responses/compact", "openai-responses", "compact"),
    ("/v1/messages", "anthropic", "reply"),
    ("/v1/messages/count_tokens", "anthropic", "count"),
    (_GEMINI_MODEL + "(?:generateContent|streamGenerateContent)", "gemini", "reply"),
    (_GEMINI_MODEL + "countTokens", "gemini", "count"),
)
_ANTHROPIC_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    413: "request_too_large",
}
_GEMINI_STATUSES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    413: "INVALID_ARGUMENT",
    500: "INTERNAL",
}

# Every provider words "too long" in its own way, but nearly all name the input or its limit, and say that it is passed.
_ROOM = r"context[ _](?:length|size|window|limit)|(?:model|input) token limit|(?:prompt|input) (?:length|token count)"
_PASSED = r"exceed|(?:longer|greater|larger) than|too (?:long|large)"
_TOO_LONG = re.compile(
    rf"(?:{_ROOM}).{{0,40}}(?:{_PASSED})|(?:{_PASSED}).{{0,60}}(?:{_ROOM})|maximum (?:context|prompt) length"
    r"|(?:prompt|input) (?:is too long|too long|exceeds max)|configured context size|range of input length"
    r"|reduce the length of the messages|`inputs`.{0,40}must (?:be <=|have less than)"
)
_LIMIT = re.compile(
    r"(?:(?:length|size) is |context (?:length|size) (?:of |\()|length of |limit of |token limit: |allowed \(?"
    r"|model with |> ?|<= |less than |\[1, )(\d+)"
)
_USED = re.compile(
    r"(?:resulted in |requested:? (?:about )?|too long: |context limit: |count (?:\(|of )|(?:request|input) \("
    r"|input length \(?|has |contains |given: )(\d+)"
)
_OUTPUT = re.compile(r"(?:\+ (?=\d+ >)|\b(?=\d+ in the completion))(\d+)")
_THINKING_REFUSED = re.compile(r"(?i)bound to a different conversation|invalid .?signature.? in .?thinking")
_LAST_EVENT = re.compile(r'"(?:response\.(?:completed|incomplete|failed)|message_stop|finishReason)"|data: ?\[DONE\]')
_EVENT_TYPE = re.compile(r'^data:.*?"type": ?"(error|response\.[\w.]+)".*\n', re.MULTILINE)
_OPENING_EVENTS = ("response.created", "response.queued", "response.in_progress")
_HEADROOM = 0.9  # of the room that an error states
_BLIND_CUT = 0.7  # of the request, where the error gives no figures
_BUDGETS_PER_DOUBLING = 4

LONGEST_REPLY = 64 << 20  # bytes that are read for the log
_BLOCK = 16 << 10  # bytes given at a time, as all that follows a frame is copied
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


class Route(NamedTuple):
    format: str | None = None  # None: whatever the body looks like
    model: str | None = None  # where the path names it, and the body does not
    purpose: Purpose = "reply"


def route_of(path: str) -> Route | None:
    """None for a path that holds no conversation to trim."""
    for pattern, format, purpose in _PATHS:
        if found := re.search(f"{pattern}/?$", unquote(path)):
            return Route(format, found.groupdict().get("model"), purpose)
    return None


def read_reply(text: str, route: Route) -> Json | None:
    """The reply as one object, however it was streamed. Of a stream that broke off, the whole events count."""
    try:
        if text.lstrip().startswith(("{", "[")):
            said = loads(text)
        else:
            payloads = (line[5:].strip() for line in text.split("\n")[:-1] if line.startswith("data:"))
            said = [loads(payload) for payload in payloads if payload.startswith("{")]
        if isinstance(said, list) and route.format:
            said = api_format_of(route.format).assemble([event for event in said if isinstance(event, dict)])
    except (ValueError, Malformed):
        return None
    return said if isinstance(said, dict) else None


def has_last_event(stream: str) -> bool:
    """Whether a stream is complete. Codex, for one, disconnects then, without waiting for the end of the body."""
    return bool(_LAST_EVENT.search(stream))


def error_body(path: str, headers: Mapping[str, str], status: int, message: str, code: str) -> Json:
    """An error in the shape that the caller's SDK reads."""
    format = (route_of(path) or Route()).format
    if format == "anthropic" or (format is None and "anthropic-version" in headers):
        return {"type": "error", "error": {"type": _ANTHROPIC_TYPES.get(status, "api_error"), "message": message}}
    if format == "gemini" or (format is None and ("x-goog-api-key" in headers or "/v1beta/" in path)):
        return {"error": {"code": status, "message": message, "status": _GEMINI_STATUSES.get(status, "UNAVAILABLE")}}
    kind = "invalid_request_error" if status < 500 else "server_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


def opening_error(stream: str) -> str | None:
    """The error that ends a Responses stream before any output. Empty if there is none; None if too soon to say."""
    for event in _EVENT_TYPE.finditer(stream):
        if event[1] not in _OPENING_EVENTS:
            # The rest of the event repeats the instructions, which may say anything.
            said = re.search(r'"error": ?\{[^}]*', event[0])
            return (said or event)[0] if event[1] in ("error", "response.failed") else ""
    return None if "response.created" in stream or "\n\n" not in stream.replace("\r", "") else ""


def refuses_thinking(error: str) -> bool:
    """Whether the error says that a thinking block was made on another request."""
    return bool(_THINKING_REFUSED.search(error))


def smaller_budget(error: str, tokens: int | None) -> int | None:
    """The budget to try after this error, if it says that the context is too long. `tokens` is what ctx counted.

    Budgets are rounded down to a few sizes, so that the next turn gets the same one and keeps its prompt cache.
    """
    error = re.sub(r"(?<=\d),(?=\d{3})", "", error[:4000].lower()).replace("\\u003e", ">").replace("\\u003c", "<")
    if not _TOO_LONG.search(error):
        return None
    limit, used, output = (int(found[1]) if (found := one.search(error)) else 0 for one in (_LIMIT, _USED, _OUTPUT))
    room = max(0, limit - output)
    if tokens and 0 < room < used:
        budget = int(_HEADROOM * tokens * room / used)
    else:
        budget = int(_BLIND_CUT * min(filter(None, (tokens, room)), default=0))
    step = max(1, 2 ** budget.bit_length() // (2 * _BUDGETS_PER_DOUBLING))
    return budget // step * step or None


class TooLarge(ValueError):
    """The body is over the limit."""


class Body(NamedTuple):
    data: bytes  # as it travels
    encoding: str = ""

    def decompressed(self, limit: int) -> bytes:
        """Data that is cut off gives as much as it holds. Raises `ValueError` if it cannot be read."""
        data = self.data
        try:
            match self.encoding.strip().lower():
                case "" | "identity":
                    return data
                case "gzip" | "x-gzip" | "deflate":
                    data = _all_frames(data, partial(zlib.decompressobj, _GZIP_OR_ZLIB), limit + 1)
                case "zstd":
                    data = _all_frames(data, zstd.ZstdDecompressor, limit + 1)
                case "br":
                    data = brotli.Decompressor().process(data, output_buffer_limit=limit + 1)
                case _:
                    raise ValueError("its Content-Encoding is not gzip, deflate, zstd or br")
        except (zlib.error, zstd.ZstdError, brotli.error):
            raise ValueError("its compressed data is damaged") from None
        if len(data) > limit:
            raise TooLarge
        return data

    def text(self) -> str:
        """Of a reply. It is empty if that cannot be read."""
        try:
            return self.decompressed(LONGEST_REPLY).decode(errors="replace")
        except ValueError:
            return ""


def _all_frames(data: bytes, new_decompressor: Callable[[], Any], most: int) -> bytes:
    """A server may end a frame at each event of a stream, and a decompressor reads only one."""
    whole, decompressor, at = bytearray(), new_decompressor(), 0
    while at < len(data) and len(whole) < most:
        block = data[at : at + _BLOCK]
        whole += decompressor.decompress(block, most - len(whole))
        at += len(block) - len(decompressor.unused_data)
        if decompressor.eof:
            decompressor = new_decompressor()
    return bytes(whole)
