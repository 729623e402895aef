"""Gives each reply its recorded usage once, however the log repeats or misplaces it."""

from collections.abc import Set
from dataclasses import replace

from ctxcli.core.transcript import Json, Message, Step, Transcript
from ctxcli.formats.entries import USAGE_KEYS, Entries


def with_copies_unbilled(messages: list[Message]) -> list[Message]:
    """A streamed reply can be logged several times under one id. Its first row is billed, with the final usage."""
    firsts: dict[str, int] = {}
    for position, message in enumerate(messages):
        if message.log.id is None or message.role != "assistant":
            continue
        first = firsts.setdefault(message.log.id, position)
        if first == position:
            continue
        if not _is_copy(message, messages[first], messages[position - 1]):
            firsts[message.log.id] = position
            continue
        usages = filter(None, (message.log.usage, messages[first].log.usage))
        final = max(usages, key=lambda usage: usage.output_tokens, default=None)
        messages[first], messages[position] = messages[first].with_log(usage=final), message.with_log(billed=False)
    return messages


def _is_copy(reply: Message, first: Message, before: Message) -> bool:
    """Some logs reuse an id for different replies."""
    if reply.log.usage and first.log.usage:
        return reply.log.usage.input_tokens == first.log.usage.input_tokens
    follows_itself = before.role == "assistant" and before.log.id == reply.log.id
    return follows_itself or (reply.texts, reply.calls) == (first.texts, first.calls)


def with_usage_of_record(messages: list[Message], record: Json, entries: Entries) -> list[Message]:
    """Usage beside several replies may be their sum or the last one's, so it is used only where there is one."""
    key = next((key for key in USAGE_KEYS if isinstance(record.get(key), dict)), None)
    if key is None or any(message.log.usage for message in messages) or not (usage := entries.usage(record, key)):
        return messages
    replies = [message for message in messages if message.role == "assistant" and message.log.billed]
    if replies == messages[-1:]:
        return [*messages[:-1], messages[-1].with_log(usage=usage)]
    entries.doubt_usage(
        f"{key!r} beside the messages does not say which reply it is for, so it is not used. "
        "Put it on that reply, or log the reply as 'response'."
    )
    return messages


def split_at_compactions(messages: list[Message]) -> list[list[Message]]:
    """The contexts that a request's compactions ended, then the live one. Each compaction is billed to the earlier."""
    at = next((index for index, message in enumerate(messages) if message.ties.leads and message.ties.unseen), None)
    if at is None:
        return [messages]
    prompt, contexts = messages[:at], [messages[:at]]
    for message in (*messages[at].ties.unseen, messages[at]):
        contexts[-1].append(message)
        if message.ties.leads:
            contexts.append([*prompt, message.with_log(billed=False, usage=None)])
    contexts[-1] += messages[at + 1 :]
    return contexts


def billed_elsewhere(transcript: Transcript, ids: Set[str]) -> Transcript:
    """The conversation with these replies as history only."""

    def unbilled(step: Step) -> Step:
        if step.head.log.bill_id not in ids:
            return step
        return replace(step, messages=(step.head.with_log(billed=False), *step.results))

    *earlier, steps = (tuple(map(unbilled, context)) for context in transcript.contexts)
    return replace(transcript, steps=steps, earlier=tuple(earlier))
