"""A conversation that can fork and restart, flattened into contexts in which each reply is billed once."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate, pairwise

from ctxcli.core.transcript import Message
from ctxcli.core.usage import Usage
from ctxcli.formats.fields import Malformed

MAX_REPEATS = 2_000_000  # every branch repeats what came before it, so a small file could stand for a vast one


def repeated(message: Message) -> Message:
    """The message as history that was paid for elsewhere."""
    return message.with_log(billed=False, usage=None) if message.role == "assistant" else message


def billed_once(branches: Iterable[list[Message]]) -> list[list[Message]]:
    """Each branch as a context, in which the replies that an earlier branch holds are history."""
    as_history: dict[Message, Message] = {}
    contexts, total = [], 0
    for branch in branches:
        contexts.append(_in_time_order([as_history.get(message, message) for message in branch]))
        as_history.update({message: repeated(message) for message in branch if message not in as_history})
        total += len(branch)
        limit_repeats(total - len(as_history))
    return contexts


def _in_time_order(messages: list[Message]) -> list[Message]:
    """The chain gives the true order, and clocks that disagree must not get it sorted into another.

    The times of billed replies decide what day they count on, so the other messages give way to them.
    """
    next_reply, moment = [], None
    for message in reversed(messages):
        if message.role == "assistant" and message.log.billed:
            moment = message.log.timestamp or moment
        next_reply.append(moment)
    ordered, latest = [], float("-inf")
    for message, limit in zip(messages, reversed(next_reply), strict=True):
        if (own := message.log.timestamp) is not None:
            latest = max(latest, min(own, limit or own))
            message = message if latest == own else message.with_log(timestamp=latest)
        ordered.append(message)
    return ordered


def limit_repeats(count: int) -> None:
    if count > MAX_REPEATS:
        raise Malformed(f"its branches repeat more than {MAX_REPEATS:,} messages, which is the limit")


def branches(parents: Mapping[str, str | None], current: str | None) -> Iterator[list[str]]:
    """The ids from the root of a tree to each leaf. The path to `current`, or else to the newest leaf, comes last."""
    inner = set(parents.values())
    leaves = [id for id in parents if id not in inner]
    current = current or next(reversed(leaves or list(parents)), None)
    walked = 0
    for id in (*(leaf for leaf in leaves if leaf != current), current):
        path: dict[str, None] = {}
        while id is not None and id in parents:
            if id in path:
                raise Malformed("its messages' parents form a loop")
            path[id], id = None, parents[id]
        walked += len(path)
        limit_repeats(walked - len(parents))
        yield list(reversed(path))


def without_empty(contexts: list[list[Message]]) -> list[list[Message]]:
    """A conversation that was rewound to its start ends on a blank message, or its undone turns would be live again."""
    found = [context for context in contexts if context]
    return [*found, [Message("user")]] if found and not contexts[-1] else found


def shares(total: int, weights: list[int]) -> list[int]:
    """Whole numbers in these proportions that add up to the total."""
    whole = sum(weights) or 1
    return [end - start for start, end in pairwise([0, *(total * part // whole for part in accumulate(weights))])]


def with_usage_shared_out(messages: list[Message], total: Usage, chars_before: int = 0) -> list[Message]:
    """Divides the usage of a whole run among its billed replies: input by the length before each, output by its own.

    `chars_before` is the length of what every request had before these messages.
    """
    replies = [at for at, message in enumerate(messages) if message.role == "assistant" and message.log.billed]
    sizes = [1 + len(message.text) + sum(len(call.arguments) for call in message.calls) for message in messages]
    before = list(accumulate(sizes, initial=chars_before + 1))
    sent, written = [before[at] for at in replies], [sizes[at] for at in replies]
    buckets = [shares(tokens, sent) for tokens in (total.plain_input, total.cache_read, total.cache_write)]
    buckets += [shares(tokens, written) for tokens in (total.output, total.reasoning)]
    result = list(messages)
    for at, weight, plain, read, write, output, reasoning in zip(replies, sent, *buckets, strict=True):
        cost = total.billed_usd and total.billed_usd * weight / sum(sent)
        usage = Usage(plain, read, write, 0, output, reasoning, cost, total.units * (at == replies[-1]), total.terms)
        result[at] = messages[at].with_log(usage=usage)
    return result
