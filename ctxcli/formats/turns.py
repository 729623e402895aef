"""What the APIs' readers share: turns that hold several messages, a system prompt apart, and results far from calls."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ctxcli.core.markers import note_of
from ctxcli.core.transcript import Json, LogFields, Message
from ctxcli.formats.content import Content, PartKind, as_parts, is_text, kind_of_part, patched, text_part


@dataclass(frozen=True, slots=True)
class Share:
    """The `raw` of a neutral message: its part of a wire turn, or of the top-level system prompt if `turn` is None."""

    turn: Json | None
    content: Any


def split_at_notes(parts: Sequence[Any]) -> list[list[Any]]:
    """The parts in runs, with each of ctx's notes in a run of its own."""
    runs: list[list[Any]] = []
    after_note = True
    for part in parts:
        text = part if isinstance(part, str) else part.get("text") if isinstance(part, dict) and is_text(part) else None
        is_note = isinstance(text, str) and note_of(text) is not None
        if runs and isinstance(part, dict) and "cachePoint" in part:  # it belongs to the part before it
            is_note = after_note
        elif is_note or after_note:
            runs.append([])
        runs[-1].append(part)
        after_note = is_note
    return runs


def read_system(
    prompt: Any, what: str, line: int, collect: Callable[[Any], Content] = lambda parts: Content().add(parts)
) -> list[Message]:
    """The top-level system prompt, with each of ctx's notes in it as a message of its own."""
    runs = [prompt] if isinstance(prompt, str) and prompt else split_at_notes(as_parts(prompt or None, what))
    return [collect(run).message("system", Share(None, run), line, LogFields()) for run in runs]


def one_turn(messages: list[Message]) -> list[Message]:
    """The messages read from one turn. Its id and usage stay with the first alone."""
    for index in range(1, len(messages)):
        message = messages[index]
        if message.log.id or message.log.usage:
            message = message.with_log(id=None, usage=None)
        messages[index] = message if message.role == "tool" else message.tied(shares_turn=True)
    return messages


def content_of(message: Message, kind: str | None, sort: Callable[[Any], PartKind] = kind_of_part) -> Any:
    """The content of a message that is not a result, with its edits made."""
    if message.raw is None:
        return [text_part(text, kind) for text in message.texts]
    return patched(message.raw.content, message, kind, sort=sort)


def parts_of(message: Message, kind: str | None, sort: Callable[[Any], PartKind] = kind_of_part) -> list[Any]:
    parts = as_parts(content_of(message, kind, sort))
    return [text_part(part, kind) if isinstance(part, str) else part for part in parts]


def with_content(message: Message, content: Any) -> Message:
    return replace(message, raw=Share(message.raw.turn, content))


def turn_of(message: Message) -> Json | None:
    return None if message.raw is None else message.raw.turn


def regrouped(messages: Sequence[Message], as_logged: bool = False) -> Iterator[list[Message]]:
    """The messages of each wire turn. A step's results share one, with any user text that was logged beside them.

    With `as_logged`, results that were logged in separate turns stay apart.
    """
    group: list[Message] = []
    for message in messages:
        if group and not (group[-1].role == "tool" and _joins(message, group, as_logged)):
            yield group
            group = []
        group.append(message)
    if group:
        yield group


def _joins(message: Message, results: list[Message], as_logged: bool) -> bool:
    turn = turn_of(message)
    if message.role == "tool":
        return not as_logged or turn is None or turn_of(results[-1]) is None or turn is turn_of(results[-1])
    return turn is not None and any(turn is turn_of(result) for result in results)


def in_logged_order(parts: list[Any], logged: Any) -> list[Any]:
    """Reading puts a turn's results first. If it still has the same parts, they go back as they were logged."""
    is_whole = isinstance(logged, list) and len(parts) == len(logged) and all(part in logged for part in parts)
    return list(logged) if is_whole else parts


def logged_turn(group: list[Message]) -> Json:
    """The wire turn whose other fields a group keeps."""
    return next((turn for turn in map(turn_of, reversed(group)) if turn is not None), {})


def linked(message: Message, *links: str) -> Message:
    return message.tied(links=(*message.ties.links, *links))


def with_distant_results(
    messages: list[Message],
    continues: bool,
    anywhere: bool = False,
    is_interim: Callable[[Message], bool] = lambda result: False,
) -> list[Message]:
    """The messages, with each valid result that does not follow its call set apart and linked to that call.

    `continues`: earlier turns, and so some calls, are kept by the provider. `anywhere`: the API matches results by id
    wherever they stand. `is_interim`: whether a result leaves its call open for another.
    """
    waiting: dict[str | None, list[int]] = {}
    running: dict[str | None, int] = {}
    open_calls: dict[int, set[str | None]] = {}
    reply = head = None  # the latest message that is no result, and the latest that starts a step
    run = 0  # where the latest run of replies starts; providers take such a run as one turn
    for index, message in enumerate(messages):
        id = message.call_id
        if message.role != "tool" or message.ties.apart:
            head = index
            if message.role != "tool" and not (index and message.role == messages[index - 1].role):
                run = index
            reply = reply if message.is_system or message.role == "tool" else index
            for call in message.calls:
                waiting.setdefault(call.id, []).append(index)
            continue
        resumed = not waiting.get(id) and id in running
        owner = running.pop(id) if resumed else waiting[id].pop() if waiting.get(id) else None
        if owner is None:
            if continues and (anywhere or reply is None):  # the provider is waiting for those that come first
                messages[head := index] = message.tied(apart=True, anchored=reply is None, leads=reply is None)
            continue
        if is_interim(message):
            running[id] = owner
            message = messages[index] = message.tied(interim=True)
        if resumed or (owner != head and (anywhere or owner >= run)):
            link = f"result of {id}"
            messages[head := index] = linked(message, link).tied(apart=True)
            for other in {owner} if anywhere or reply is None else {owner, reply}:  # results need the reply before
                messages[other] = linked(messages[other], link)
            open_calls.setdefault(owner, set()).add(id)
    for index, ids in open_calls.items():
        calls = tuple(replace(call, open=True) if call.id in ids else call for call in messages[index].calls)
        messages[index] = replace(messages[index], calls=calls)
    return messages
