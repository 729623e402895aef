"""Reads a conversation that is given again at every turn, so that only its new entries are read."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from itertools import takewhile
from operator import attrgetter
from typing import Any

from ctxcli.core.errors import CtxError
from ctxcli.core.jsonio import BROKEN_CHARACTER, whole_characters
from ctxcli.core.transcript import NO_TIES, Json, Message, Step, Transcript
from ctxcli.formats.entries import USAGE_KEYS
from ctxcli.formats.records import Origin, read_record, read_value
from ctxcli.formats.registry import entries_key, format_of

_CONTENT = attrgetter(*(field.name for field in fields(Message) if field.name != "ties"))


def split(conversation: Any) -> tuple[Json | None, str | None, Sequence[Any]] | None:
    """The body, its field of messages and the entries in that; or None if this is not a list or a body with one."""
    if isinstance(conversation, list | tuple):
        return None, None, conversation
    key = entries_key(conversation) if isinstance(conversation, dict) else None
    return (conversation, key, conversation[key]) if key and isinstance(conversation.get(key), list | tuple) else None


class GrowingReader:
    """Reads the same transcript as `read_value`, and reuses the `Step` objects that have not changed.

    A message's `line` is the number of its entry in the caller's list.
    """

    def __init__(self, one_message_each: bool = False, format: str | None = None) -> None:
        """`one_message_each` says that each entry is one whole message, as LangChain's are."""
        self._one_message_each, self._format = one_message_each, format
        self._entries: list[Any] = []
        self._transcript: Transcript | None = None
        self._first_broken: int | None = None  # the first entry with half a character in it
        self._reread_through = 0  # the last entry that cannot be read without entries far from it
        self._reply_ids: dict[str, int] = {}  # the first entry with each id

    def read(self, body: Json | None, key: str | None, shared: int, new: list[Any]) -> Transcript:
        """The transcript of the first `shared` entries of the last call, followed by `new`, which this keeps."""
        try:
            new, broken = whole_characters(new)
            body, broken_body = whole_characters(body)
        except ValueError as error:
            raise CtxError(str(error)) from None
        if self._first_broken is None or self._first_broken >= shared:
            self._first_broken = shared if broken else None
        self._entries[shared:] = new
        read = self._transcript = self._read_new_entries(body, key, shared) or self._read_all_entries(body, key, shared)
        warnings = tuple(re.sub(r"^:(\d+): ", r"message \1: ", warning) for warning in read.warnings)
        if broken_body or self._first_broken is not None:
            warnings = (BROKEN_CHARACTER, *warnings)
        return replace(read, warnings=warnings) if warnings else read

    def _read_all_entries(self, body: Json | None, key: str | None, shared: int) -> Transcript:
        try:
            read = self._read(body, key, 0, self._format)
        except CtxError:
            read_value(_joined(body, key, self._entries))  # words the error for a value that has no lines
            raise
        self._reply_ids.clear()
        self._reread_through = 0
        for step in read.steps:
            if _depends_on_distant_entries(step):
                self._reread_through = max(self._reread_through, *(message.line for message in step.messages))
            self._note_id(step)
        if read.warnings or (read.shape == "request" and not self._one_message_each):
            self._reread_through = len(self._entries)
        return replace(read, steps=_reusing(self._transcript.steps if self._transcript else (), read.steps, shared))

    def _read_new_entries(self, body: Json | None, key: str | None, shared: int) -> Transcript | None:
        """Reads from the last step that began among the shared entries, unless that could differ from reading all."""
        old = self._transcript
        if old is None or (body and not body.keys().isdisjoint(USAGE_KEYS)):
            return None
        index = bisect_right(old.steps, shared, key=lambda step: step.messages[0].line) - 1
        while index > 0 and old.steps[index - 1].messages[-1].line >= old.steps[index].head.line:
            index -= 1
        if index < 1 or (first := old.steps[index].head.line) <= self._reread_through:
            return None
        if not self._format and old.format not in self._formats(body, key, first - 1):
            return None
        try:
            tail = self._read(body, key, first - 1, old.format)
        except CtxError:
            return None
        steps, replaced = [step for step in tail.steps if step.head.line], old.steps[index:]
        if not steps or any(_depends_on_distant_entries(step) or self._note_id(step) < first for step in steps):
            return None
        if not _continues(old, index, tail, steps):
            return None
        return replace(
            old,
            id=tail.id,
            steps=old.steps[:index] + _reusing(replaced, steps, shared),
            envelope=replace(tail.envelope, cache_marks=tail.envelope.cache_marks or old.envelope.cache_marks),
            model=tail.model or old.model,
            record=tail.record if tail.model or tail.shape != "request" else old.record,
        )

    def _formats(self, body: Json | None, key: str | None, start: int) -> Iterator[str]:
        """The format that the tail shows, and then, as plain text suits several, the one that all entries show."""
        yield format_of([self._entries[0], *self._entries[start:]], body or {}, key)
        yield format_of(self._entries, body or {}, key)

    def _read(self, body: Json | None, key: str | None, start: int, format: str | None = None) -> Transcript:
        origin = Origin("conversation", lines=range(start + 1, len(self._entries) + 1))
        return read_record(_joined(body, key, self._entries[start:]), origin, format)

    def _note_id(self, step: Step) -> int:
        """The first entry of a reply with this step's id. A later copy changes how the first is billed."""
        head = step.head
        if head.log.id is None or head.role != "assistant":
            return head.line
        first = self._reply_ids[head.log.id] = min(head.line, self._reply_ids.get(head.log.id, head.line))
        return first


def _joined(body: Json | None, key: str | None, entries: list[Any]) -> Any:
    return entries if body is None else {**body, key: entries}


def _continues(old: Transcript, index: int, tail: Transcript, steps: list[Step]) -> bool:
    """Whether the tail's steps, read alone, can stand in for the old ones from this index on."""
    prompts = ([s.head for s in takewhile(lambda s: not s.head.line, read.steps)] for read in (old, tail))
    if tail.warnings or tail.earlier or not _same(*prompts) or steps[0].head.log != old.steps[index].head.log:
        return False
    if tail.model is None and any(message.log.model for step in old.steps[index:] for message in step.messages):
        return False
    # A system message can be meant for one turn only, and then the next user message ends it.
    before = (old.steps[at].head for at in range(index - 1, -1, -1))
    turning_points = (head for head in before if head.role == "user" or head.is_system)
    if any(step.head.role == "user" for step in steps) and (last := next(turning_points, None)) and last.is_system:
        return last is old.steps[0].head
    return True


def _depends_on_distant_entries(step: Step) -> bool:
    for message in step.messages:
        if message.ties is not NO_TIES or not message.log.billed:
            return True
    return step.late or step.is_orphan


def _reusing(old: Sequence[Step], new: Sequence[Step], shared: int) -> tuple[Step, ...]:
    """The new steps, with the old object for each that was read in the same way from the shared entries."""
    steps = list(new)
    for index, (before, now) in enumerate(zip(old, new, strict=False)):
        if before.messages[-1].line <= shared and before.late == now.late and _same(before.messages, now.messages):
            steps[index] = before
    return tuple(steps)


def _same(old: Sequence[Message], new: Sequence[Message]) -> bool:
    return len(old) == len(new) and all(
        _CONTENT(a) == _CONTENT(b)
        and (a.ties is b.ties or replace(a.ties, unseen=b.ties.unseen) == b.ties)
        and _same(a.ties.unseen, b.ties.unseen)
        for a, b in zip(old, new, strict=True)
    )
