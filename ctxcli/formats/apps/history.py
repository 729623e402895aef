"""A conversation that can fork and restart, flattened into contexts in which each reply is billed once."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from ctxcli.core.transcript import Message
from ctxcli.formats.fields import Malformed

MAX_REPEATS = 2_000_000  # every branch repeats what came before it, so a small file could stand for a vast one


class BilledIds(NamedTuple):
    """The responses in one file, by which those that another file repeats are found."""

    responses: set[str]
    sessions: tuple[str, ...] = ()  # where the ids are unique only among related sessions: this one and its ancestors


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
