"""One OpenAI-compatible server: the only code that sees the network or the key."""

import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, urlsplit

from ctxcli.core.config import without_secrets
from ctxcli.core.errors import CtxError, Status
from ctxcli.core.jsonio import dumps, loads, whole_characters
from ctxcli.core.transcript import Json
from ctxcli.core.usage import Usage
from ctxcli.formats.usage import read_usage
from ctxcli.input.executors import within

if TYPE_CHECKING:
    import openai

OPENAI_URL = "https://api.openai.com/v1"
_TRIES = 3
PAUSE_SECONDS = 2.0  # what the library waits between those tries in all, unless the server names a time
_REST_SECONDS = 60.0
_REASONING_TOKENS = 8000
_SHORTEST_REAL_KEY = 12  # local servers take placeholders such as "none", which a reply may well contain
# Servers agree on few codes, so wording counts too.
_NO_QUOTA = re.compile(r"insufficient.(quota|balance|credit)|billing.(hard.limit|not.active)|credit balance|arrearage")
_BAD_KEY = re.compile(r"(invalid|incorrect|valid).api.key|api.key.(not.valid|invalid)")
_NO_MODEL = re.compile(r"model.{0,100}not.(found|exist)|(invalid|unknown|not a valid).model")
_TOO_LARGE = re.compile(
    r"context.(length|size|window)|(prompt|input|request).{0,20}too.(long|large)|too many tokens"
    r"|input.(length|token)|token.limit"
)


@dataclass(frozen=True)
class Reply:
    text: str
    calls: tuple[Usage, ...] = ()  # what it took to get this text
    cut_off: bool = False


class Unusable(Exception):
    """This request got no usable reply, but the run can go on without one."""

    def __init__(self, reason: str, calls: tuple[Usage, ...] = ()) -> None:
        super().__init__(reason, calls)
        self.reason, self.calls = reason, calls


class TooLarge(Unusable):
    """A smaller request might succeed."""


class Unavailable(Unusable):
    """The same request might succeed later."""


@dataclass
class Endpoint:
    url: str
    timeout: float
    api_key: str | None = field(default=None, repr=False)
    _refused: frozenset[str] = frozenset()  # the options that the model does not take
    _outage: str = ""
    _resting_until: float = 0.0

    def __post_init__(self) -> None:
        self.url = self.url.strip().rstrip("/")
        with suppress(ValueError):
            parts = urlsplit(self.url)
            if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and self.url.isprintable():
                return
        raise CtxError("the endpoint is not an http or https URL", hint="Pass --base-url http://HOST:PORT/v1.")

    @property
    def place(self) -> str:
        return without_secrets(self.url)

    def complete(self, body: Json) -> Reply:
        """Raises `Unusable`, or `CtxError` if no later call could succeed either."""
        if time.monotonic() < self._resting_until:  # or every cut of a long log would sit through the time-outs
            raise Unavailable(self._outage)
        try:
            return self._complete(body, self._key(), self._refused)
        except Unavailable as failure:
            self._outage, self._resting_until = failure.reason, time.monotonic() + _REST_SECONDS
            raise

    def _complete(self, body: Json, key: str, refused: frozenset[str]) -> Reply:
        import openai

        try:
            reply = _reply(self._post(_without(refused, body), key), key)
        except openai.APIStatusError as error:
            failure = _failure(error.status_code, _said(error.body, key), str(error.code), body["model"], self.place)
            if type(failure) is Unusable and (more := _options_named(error) - refused):
                return self._complete(body, key, refused | more)
            raise failure from None
        except (openai.APITimeoutError, TimeoutError):
            raise Unavailable(f"{self.place} did not answer within {self.timeout:g} seconds") from None
        except openai.APIConnectionError:
            raise Unavailable(f"cannot connect to {self.place}") from None
        self._refused = refused
        return reply

    def _key(self) -> str:
        key = (os.environ.get("OPENAI_API_KEY", "") if self.api_key is None else self.api_key).strip()
        if not key and self.url == OPENAI_URL:
            hint = "Set it, or name a server that needs no key with --base-url."
            raise CtxError("OPENAI_API_KEY is not set", self.place, hint, Status.SERVICE_FAILED)
        if not (key.isascii() and key.isprintable()):
            raise CtxError("OPENAI_API_KEY holds characters that no key has", hint="Copy it again.")
        return key

    def _post(self, body: Json, key: str) -> bytes:
        library = _library(self.url, key, self.timeout)
        post: Callable[[], bytes] = partial(
            library.post, "/chat/completions", body=whole_characters(body)[0], cast_to=bytes
        )
        try:
            # The library's time-out covers each read, so a server that trickles would never reach it.
            return within(_TRIES * self.timeout + PAUSE_SECONDS, post)
        except TimeoutError:
            _library.cache_clear()
            library.close()  # ends the abandoned call
            raise


@lru_cache(maxsize=8)
def _library(url: str, key: str, timeout: float) -> "openai.OpenAI":
    """Kept outside `Endpoint`, which is pickled for workers."""
    import openai

    base, _, query = url.partition("?")
    parameters = dict(parse_qsl(query, keep_blank_values=True))
    return openai.OpenAI(
        base_url=base.rstrip("/").removesuffix("/chat/completions"),
        api_key=key or "none",
        default_query=parameters,
        default_headers={"api-key": key} if key and "api-version" in parameters else None,  # where Azure looks for it
        timeout=timeout,
        max_retries=_TRIES - 1,
        http_client=openai.DefaultHttpxClient(event_hooks={"response": [_stop_futile_retries]}),
    )


def _stop_futile_retries(response: Any) -> None:
    """The library retries every 429, even for an exhausted quota or too large a request, unless told not to."""
    if response.status_code == 429:
        response.read()
        if not isinstance(_failure(429, response.text, "", "", ""), Unavailable):
            response.headers["x-should-retry"] = "false"


def _options_named(error: "openai.APIStatusError") -> set[str]:
    """Servers refuse an option in many wordings, and few of them say which in `param`."""
    said = f"{error.param} {error.body}".lower()
    if "max_completion_tokens" in said or error.param == "max_tokens":  # OpenAI's reasoning models refuse both
        return {"max_tokens", "temperature"}
    return {"temperature"} if "temperature" in said else set()


def _without(refused: frozenset[str], body: Json) -> Json:
    """Models that refuse these options reason before they reply, which counts against the limit."""
    kept = {name: value for name, value in body.items() if name not in refused}
    if refused and "max_tokens" in body:
        limit = "max_completion_tokens" if "max_tokens" in refused else "max_tokens"
        kept[limit] = body["max_tokens"] + _REASONING_TOKENS
    return kept


def _said(body: object, key: str) -> str:
    message = body.get("message") or body.get("detail") or body if isinstance(body, dict) else body
    text = str(message or "")
    return " ".join((text.replace(key, "[key]") if key else text).split())[:300].rstrip(".")


def _reply(data: bytes, key: str) -> Reply:
    try:
        completion = loads(data.replace(key.encode(), b"[key]") if len(key) >= _SHORTEST_REAL_KEY else data)
        choice = completion["choices"][0]
        text = _text(choice["message"])
        usage = read_usage(completion.get("usage"))
        cut_off = choice.get("finish_reason") in ("length", "content_filter")
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise Unusable("the reply is not a chat completion") from error
    return Reply(text, (usage,) if usage else (), cut_off)


def _text(message: Any) -> str:
    content = message.get("content") or ""
    text = "".join(part.get("text", "") for part in content) if isinstance(content, list) else content
    # Open models reason in the reply itself. Where the chat template opens the tag, the reply only closes it.
    reasoning, closed, answer = text.partition("</think>")
    if reasoning.lstrip().startswith("<think>") or (closed and "<think>" not in reasoning):
        text = answer
    lines = [text.strip()]
    for call in message.get("tool_calls") or ():
        function = call.get("function") or call["custom"]
        arguments = function.get("arguments") or function.get("input") or ""
        lines.append(f"{function['name']}({arguments if isinstance(arguments, str) else dumps(arguments).decode()})")
    return "\n".join(filter(None, lines))


def _failure(status: int, said: str, code: str, model: str, place: str) -> CtxError | Unusable:
    """The exception for an HTTP error: `CtxError` if no later call could succeed either.

    `said` is the server's own message, with no secret left in it.
    """
    wording = f"{code} {said}".lower()
    detail = f"HTTP {status}: {said}" if said else f"HTTP {status}"

    def fatal(cause: str, hint: str) -> CtxError:
        return CtxError(cause, place, hint, Status.SERVICE_FAILED)

    if status == 401 or (status == 400 and _BAD_KEY.search(wording)):
        # The server's message is left out, since it often quotes part of the key.
        return fatal(f"the API key was refused (HTTP {status})", "Set OPENAI_API_KEY to a key for this endpoint.")
    if status == 402 or _NO_QUOTA.search(wording):
        return fatal(f"the account's quota is used up ({detail})", "Add credit, or use another key or endpoint.")
    if status == 403:
        return fatal(f"access was denied ({detail})", f"Check that OPENAI_API_KEY may use {model}.")
    if status in (404, 405) or (status == 400 and _NO_MODEL.search(wording)):
        hint = "Check the model's name, and --base-url, which usually ends in /v1."
        return fatal(f"model {model!r} was not found ({detail})", hint)
    if status == 413 or "request too large" in wording or (status != 429 and _TOO_LARGE.search(wording)):
        return TooLarge(f"the request is too large ({detail})")
    if status in (408, 409, 429) or status >= 500:
        return Unavailable(f"the endpoint {'is rate limited' if status == 429 else 'failed'} ({detail})")
    return Unusable(f"the request was refused ({detail})")
