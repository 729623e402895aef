"""The conversations that a `Trimmer` has seen lately, each with the work done on it so far."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any

from ctxcli.core.errors import CtxError, Status
from ctxcli.core.prefixes import PrefixCache
from ctxcli.core.transcript import Json, Transcript
from ctxcli.engine.request import RequestWriter, TrimResult
from ctxcli.engine.thinking import SentRequests
from ctxcli.formats import read_value
from ctxcli.formats.growing import GrowingReader, split
from ctxcli.formats.objects import as_langchain, fingerprints, langchain_messages, plain_copy, serialised
from ctxcli.trim_setup import TrimSetup

# The fields beside the messages by which a conversation is recognised. Any other may differ at every request.
_PROMPT_FIELDS = ("model", "system", "instructions", "systemInstruction", "system_instruction", "tools", "toolConfig")
# What a conversation holds in bytes, measured with tracemalloc and rounded up. Notes index each word that was said.
_BASE, _PER_BYTE, _PER_ENTRY = 20_000, 3, 1500
_PER_TOKEN_SAID, _PER_TOKEN_PRINTED = 500, 60
_PER_TOKEN_OF_A_REQUEST, _MOST_THAT_IS_NEW = 6, 3000  # tokens; the notes of each request are kept too


class LiveConversations:
    def __init__(self, capacity: int) -> None:
        """`capacity` is in bytes. With none, nothing is kept, and no time is spent on recognising conversations."""
        self._cache = PrefixCache[_Conversation](capacity) if capacity else None
        self._sent = SentRequests() if capacity else None

    def trim(self, given: Any, setup: TrimSetup, format: str | None = None) -> TrimResult:
        """`format` is for a caller who knows it, as plain text suits several."""
        objects = langchain_messages(given)
        if (parts := split(objects or given)) is None:
            transcript = setup.as_sent(read_value(plain_copy(given)))
            return _with_warnings(setup.trim(transcript), transcript)
        body, key, entries = parts
        body = body and plain_copy({**body, key: None})
        prints, found = [], None
        if self._cache:
            lasting = body and [key, *map(body.get, _PROMPT_FIELDS)]
            prints = [
                hash((serialised(lasting), setup.memory.user_id, objects is None, format)),
                *fingerprints(entries),
            ]
            found = self._cache.take(prints, least=1)
        conversation, shared = found or (_Conversation(setup.memory.user_id, bool(objects), body, format), 1)
        refusal = None
        try:
            result = conversation.trim(body, key, shared - 1, entries, setup, self._sent)
        except CtxError as error:
            if (refusal := error).status is not Status.REFUSED:
                raise  # and the conversation, which may be half updated, is not put back
        if self._cache:
            self._cache.put(prints, conversation, conversation.weigh(entries[shared - 1 :]))
        if refusal:
            raise refusal
        if objects:
            return replace(result, write=partial(as_langchain, result.steps, objects))
        return replace(result, write=lambda: plain_copy(result.write()))  # the caller may change what it is given

    def forget(self, user: str) -> None:
        if self._cache:
            self._cache.discard(lambda conversation: conversation.user == user)


class _Conversation:
    def __init__(self, user: str | None, is_langchain: bool, body: Json | None, format: str | None) -> None:
        self.user = user
        self._reader = GrowingReader(one_message_each=is_langchain, format=format)
        self._writer: RequestWriter | None = None
        self._basis: object = None  # all that the writer takes for granted
        self._lasting = _BASE + _PER_BYTE * len(serialised(body))  # the weight that no edit takes away
        self._indexed = 0

    def trim(
        self,
        body: Json | None,
        key: str | None,
        shared: int,
        entries: Sequence[Any],
        setup: TrimSetup,
        sent: SentRequests | None,
    ) -> TrimResult:
        transcript = setup.as_sent(self._reader.read(body, key, shared, plain_copy(list(entries[shared:]))))
        envelope = replace(transcript.envelope, cache_marks=transcript.envelope.cache_marks and "both", price_terms=())
        if isinstance(setup.options.max_tokens, int):  # only a budget that comes from the window depends on it
            envelope = replace(envelope, max_output=None)
        basis = (transcript.format, setup.model, transcript.model, transcript.shape, envelope, transcript.earlier)
        if self._writer is None or basis != self._basis:
            model = setup.catalog.model_for(transcript, setup.model)
            self._writer, self._basis = RequestWriter(transcript, model, setup.options, setup.printing, sent), basis
        result = self._writer.trim(transcript, setup.options, setup.remembering)
        if result.changed or setup.remembering:
            sizes = self._writer.memo.meter.steps(transcript.steps)
            said = sum(map(itemgetter(0), sizes))
            indexed = _PER_TOKEN_SAID * said + _PER_TOKEN_PRINTED * (result.tokens_before - said)
            self._indexed = max(self._indexed, indexed)
            self._lasting += _PER_TOKEN_OF_A_REQUEST * min(result.tokens, _MOST_THAT_IS_NEW)
        return _with_warnings(result, transcript)

    def weigh(self, new: Sequence[Any]) -> int:
        """About how many bytes it holds, now that it has taken in these entries. Replaced ones still count."""
        self._lasting += _PER_BYTE * len(serialised(new)) + _PER_ENTRY * len(new)
        return self._lasting + self._indexed


def _with_warnings(result: TrimResult, transcript: Transcript) -> TrimResult:
    return replace(result, warnings=transcript.warnings + result.warnings) if transcript.warnings else result
