"""One model behind the cache, shared by everything that asks it something."""

import os
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from hashlib import sha256

from ctxcli.core.config import TIMEOUT_SECONDS, Config
from ctxcli.core.errors import CtxError, Status, Warn, WarnOnce
from ctxcli.core.jsonio import dumps
from ctxcli.core.transcript import Envelope, Json
from ctxcli.core.usage import Usage
from ctxcli.llm.cache import ReplyCache
from ctxcli.llm.endpoint import OPENAI_URL, Endpoint, Reply, Unavailable, Unusable
from ctxcli.pricing import Catalog, Model
from ctxcli.redaction import redact
from ctxcli.tokens import meter_for

_SMALLEST_USUAL_WINDOW = 4096  # what local servers default to; some cut longer input without a word
MOST_REMEMBERED = 4096  # entries held in memory, as a bot may run for months


@dataclass(frozen=True)
class Question:
    body: Json  # a chat request, less the model
    flaw: Callable[[Reply], str | None]  # why a reply cannot be used, if it cannot
    expected_tokens: int  # the reply's likely size, for a dry run
    conversation: str = ""  # its text, from which the reply may repeat a secret


@dataclass(frozen=True)
class ExpectedCall:
    model: str
    usage: Usage
    cost_usd: float | None


@dataclass
class Tally:
    """What a run would spend: the distinct calls that are not yet cached, with their tokens estimated."""

    expected: dict[str, ExpectedCall] = field(default_factory=dict)  # by cache key

    def merge(self, other: "Tally") -> None:
        """Add what a worker process tallied on its own copy."""
        self.expected.update(other.expected)

    @property
    def calls(self) -> int:
        return len(self.expected)

    @property
    def calls_by_model(self) -> Counter[str]:
        return Counter(call.model for call in self.expected.values())

    @property
    def input_tokens(self) -> int:
        return sum(call.usage.input_tokens for call in self.expected.values())

    @property
    def output_tokens(self) -> int:
        return sum(call.usage.output_tokens for call in self.expected.values())

    @property
    def cost_usd(self) -> float | None:
        """None where a model's price is unknown."""
        costs = [call.cost_usd for call in self.expected.values()]
        return None if None in costs else sum(filter(None, costs))


@dataclass(frozen=True)
class Client:
    model: Model
    endpoint: Endpoint
    cache: ReplyCache
    strict: bool
    warn_once: WarnOnce
    tally: Tally | None = None  # set in a dry run
    excuses_outages: bool = True  # False: strict about an endpoint that is down, though not about a bad reply
    redact: tuple[str, ...] = ()  # the values of --redact
    # Bad replies stay out of the cache, yet one run should not pay for the same one at every turn.
    _rejected: dict[str, Unusable] = field(default_factory=dict)

    def dry_run(self, tally: Tally) -> "Client":
        """A copy that calls and stores nothing, and notes in `tally` each call that it would have made."""
        return replace(self, tally=tally)

    def for_user(self, user: str | None) -> "Client":
        """A copy whose cached replies are this user's."""
        return replace(self, cache=ReplyCache(user))

    @property
    def piece_tokens(self) -> int:
        """How much log text to put in one request, leaving room for instructions and the reply."""
        return max(1, (self.model.max_input or _SMALLEST_USUAL_WINDOW) // 2)

    def count(self, texts: Sequence[str]) -> list[int]:
        return meter_for(self.model, Envelope()).texts(texts)

    def key(self, asked: object) -> str:
        return sha256(dumps([self.endpoint.url, self.model.name, asked])).hexdigest()

    def ask(self, question: Question, cached: bool = True) -> Reply:
        """A reply without a flaw, redacted if it is `cached`. Raises `Unusable` otherwise."""
        key = self.key(question.body)
        if cached and (known := self.cached(key)):
            return known
        if key in self._rejected:
            raise self._rejected[key].with_traceback(None)
        if self.tally is not None:
            usage = self._estimate(question.body, question.expected_tokens)
            self.tally.expected[key] = ExpectedCall(self.model.name, usage, self.model.cost(usage))
            return Reply(_stand_in(key, question.expected_tokens), (usage,))
        try:
            reply = self._call(question)
        except Unusable as failure:
            if not isinstance(failure, Unavailable):
                if len(self._rejected) >= MOST_REMEMBERED:
                    self._rejected.clear()
                self._rejected[key] = failure
            raise
        if cached:  # the caller gets the redacted reply too, so that a later run gives the same result
            reply = replace(reply, text=redact(reply.text, question.conversation, self.redact))
            self.keep(key, reply)
        return reply

    def cached(self, key: str) -> Reply | None:
        """The cached reply. One from before a release or a pattern that finds more secrets is redacted again."""
        reply = self.cache.get(key)
        if reply and (text := redact(reply.text, patterns=self.redact)) != reply.text:
            reply = replace(reply, text=text)
            self.keep(key, reply)
        return reply

    def keep(self, key: str, reply: Reply) -> None:
        if self.tally is not None:
            return
        try:
            self.cache.put(key, reply)
        except (OSError, CtxError) as error:
            cause = error.cause if isinstance(error, CtxError) else error.strerror
            self.warn_once(f"cannot cache replies in {self.cache.folder}: {cause}. Set XDG_CACHE_HOME.")

    def excuse(self, failure: Unusable, wanted: str, instead: str) -> str:
        """The warning for going on without a reply. A strict client raises instead."""
        cause = f"no {wanted} from {self.model.name}: {failure.reason}"
        if self.strict:
            raise CtxError(cause, hint=f"Without --strict, {instead}.", status=Status.SERVICE_FAILED)
        if isinstance(failure, Unavailable) and not self.excuses_outages:
            raise CtxError(cause, status=Status.SERVICE_FAILED)
        return f"{cause}; {instead}"

    def _call(self, question: Question) -> Reply:
        reply = self.endpoint.complete({**question.body, "model": self.model.name})
        if not reply.calls:  # the server reports no usage
            reply = replace(reply, calls=(self._estimate(question.body, self.count([reply.text])[0]),))
        if flaw := question.flaw(reply):
            raise Unusable(flaw, reply.calls)
        return reply

    def _estimate(self, body: Json, output: int) -> Usage:
        from ctxcli.formats import read_value

        request = read_value(body)
        return Usage(meter_for(self.model, request.envelope).request(request.steps), output=output)


def connect(
    model: str,
    base_url: str | None = None,
    *,
    config: Config | None = None,
    user: str | None = None,
    strict: bool = False,
    timeout: float = TIMEOUT_SECONDS,
    warn: Warn = warnings.warn,
    api_key: str | None = None,
    redact: tuple[str, ...] = (),
) -> Client:
    """A client for the named model. Nothing is sent until it is asked something that the cache lacks."""
    url = base_url or os.environ.get("OPENAI_BASE_URL") or OPENAI_URL
    endpoint = Endpoint(url, timeout, api_key)
    return Client(Catalog(config).model(model), endpoint, ReplyCache(user), strict, WarnOnce(warn), redact=redact)


def chat(instructions: str, data: Json, max_tokens: int) -> Json:
    """A request in which text from a log is JSON data, and so cannot pose as instructions or as another speaker."""
    messages = [{"role": "system", "content": instructions}, {"role": "user", "content": dumps(data).decode()}]
    return {"messages": messages, "max_tokens": max_tokens, "temperature": 0}


def _stand_in(key: str, tokens: int) -> str:
    """Text of about this size that differs for each request, as the requests built on a real reply would."""
    return f"{int(key[:12], 16)}" + " word" * max(0, tokens - 5)
