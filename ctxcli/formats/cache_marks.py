"""Puts a trimmed request's cache breakpoints where the next request can use them."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from ctxcli.core.transcript import Json, Message, Step, Transcript
from ctxcli.formats.content import MOST_CACHE_MARKS
from ctxcli.formats.finding import Request
from ctxcli.formats.registry import api_format_of, body_key
from ctxcli.formats.turns import Share
from ctxcli.pricing.families import cache_rule

_MARK_FIELDS = ("cache_control", "cacheControl", "prompt_cache_breakpoint", "cachePoint")
_OPENAI_MARK = {"prompt_cache_breakpoint": {"mode": "explicit"}}


def with_breakpoints(request: Request, sent_once: Sequence[int]) -> tuple[Request, list[Message]]:
    """The request with its breakpoints in place, and the messages that lost or gained one.

    `sent_once` holds the indexes of the steps that the next request will lack.
    """
    marks = _Marks(request)
    marks.keep_those_of_dropped_messages()
    if sent_once:
        marks.put_before([sum(len(step.messages) for step in request.steps[:index]) for index in sent_once])
    if not marks.moved:
        return request, []
    messages = iter(marks.messages)
    steps = [Step(tuple(islice(messages, len(step.messages)))) for step in request.steps]
    return replace(request, transcript=marks.transcript, steps=steps), marks.moved


class _Marks:
    def __init__(self, request: Request) -> None:
        self.transcript, self.messages, self.moved = request.transcript, list(request.messages), list[Message]()
        self._request, self._wire = request, api_format_of(request.transcript.format)

    def keep_those_of_dropped_messages(self) -> None:
        """Each goes to the nearest kept message before it, or else after it.

        A breakpoint never passes another, so their lifetimes stay in order, and two that meet become one.
        """
        logged = self.transcript.messages
        unmarked: set[Message] = self._request.once(set)  # a session keeps it, so that each message is looked at once
        unmarked.update([m for m in logged if m not in unmarked and not (m.raw and self._wire.cache_mark(m))])
        if unmarked.issuperset(logged):
            return
        places = {m.as_read: index for index, m in enumerate(self.messages) if m.raw and not m.is_system}
        earlier: list[int] = []
        homeless: Json | None = None
        for message in logged:
            if (index := places.get(message)) is not None:
                earlier.append(index)
                if homeless and self._set(index, homeless):
                    homeless = None
            elif message not in unmarked and not message.is_system and (mark := self._wire.cache_mark(message)):
                self.moved.append(message)
                if not any(self._set(index, mark) for index in reversed(earlier)):
                    homeless = homeless or mark

    def put_before(self, notes: Sequence[int]) -> None:
        """An entry is written only at a breakpoint, so one that stands behind a note that is sent once is never read.

        The exception is a tool loop, whose next request has the same notes before the same question.
        """
        body, envelope, rule = self._request.body, self.transcript.envelope, cache_rule(self._request.model.family)
        automatic = body.get("cache_control") and {"cache_control": body["cache_control"]}
        later = {index: mark for index in range(notes[0], len(self.messages)) if (mark := self._mark(index))}
        is_tool_loop = any(message.role == "tool" for message in self.messages[notes[0] :])
        if automatic and is_tool_loop and notes[-1] < len(self.messages) - 1:
            later = later or {len(self.messages) - 1: automatic}
        elif automatic and self._set_before(notes[-1] if is_tool_loop else notes[0], automatic):
            self.transcript = _without_automatic_mark(self.transcript)
            later = later or {-1: automatic}
        if not later:
            if rule.breakpoints and rule.automatic and not envelope.cache_explicit:
                self._add_for_openai(notes if is_tool_loop else notes[:1])
            return
        if is_tool_loop:
            if self._count() < MOST_CACHE_MARKS:
                self._set_before(notes[0], next(iter(later.values())))
        elif self._set_before(notes[0], next(iter(later.values()))):
            for index in later.keys() - {-1}:
                self.moved.append(self.messages[index])
                self.messages[index] = _unmarked(self.messages[index])

    def _add_for_openai(self, notes: Sequence[int]) -> None:
        """Its own breakpoint is at the very end. The last entry is found only if its place is marked again."""
        places = []
        for note in reversed(notes):
            # The last request had a reminder where the last reply now stands, and any other note before its question.
            role = "assistant" if note == len(self.messages) - 1 else "user"
            places += [note, next((at for at in reversed(range(note)) if self.messages[at].role == role), 0)]
        for place in places:
            if self._count() < MOST_CACHE_MARKS - 1:
                self._set_before(place, _OPENAI_MARK)

    def _add(self, index: int, mark: Json) -> bool:
        unmarked = self.messages[index]
        if (is_set := self._set(index, mark)) and self.messages[index] is not unmarked:
            self.moved.append(unmarked)
        return is_set

    def _set_before(self, note: int, mark: Json) -> bool:
        return any(self._add(index, mark) for index in reversed(range(note)))

    def _set(self, index: int, mark: Json) -> bool:
        """Whether the message has a breakpoint now."""
        message = self.messages[index]
        marked = message.raw and (message if self._mark(index) else self._wire.with_cache_mark(message, mark))
        if marked:
            self.messages[index] = marked
        return bool(marked)

    def _mark(self, index: int) -> Json | None:
        message = self.messages[index]
        return self._request.once(self._wire.cache_mark, message) if message.raw else None

    def _count(self) -> int:
        body, cache_mark = self._request.body, self._wire.cache_mark
        is_automatic = self.transcript is self._request.transcript and "cache_control" in body
        sent = (each for message in self.messages for each in (*message.ties.unseen, message) if each.raw)
        marked = (m.raw.content if isinstance(m.raw, Share) else m.raw for m in sent if cache_mark(m))
        in_tools = _marks_in(body.get("tools") or body.get("toolConfig"))
        return is_automatic + in_tools + sum(max(1, _marks_in(raw)) for raw in marked)


def _marks_in(value: Any) -> int:
    if isinstance(value, dict):
        return sum(1 if key in _MARK_FIELDS else _marks_in(held) for key, held in value.items())
    return sum(map(_marks_in, value)) if isinstance(value, list | tuple) else 0


def _unmarked(message: Message) -> Message:
    raw = message.raw
    if isinstance(raw, Share):
        turn = _without_marks(raw.turn) if not _marks_in(raw.content) else raw.turn
        return replace(message, raw=Share(turn, _without_marks(raw.content)))
    return replace(message, raw=_without_marks(raw))


def _without_marks(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_marks(held) for key, held in value.items() if key not in _MARK_FIELDS}
    if isinstance(value, list | tuple):
        return type(value)(
            _without_marks(part) for part in value if not (isinstance(part, dict) and "cachePoint" in part)
        )
    return value


def _without_automatic_mark(transcript: Transcript) -> Transcript:
    outer = body_key(transcript.record)
    body = {
        key: held
        for key, held in (transcript.record[outer] if outer else transcript.record).items()
        if key != "cache_control"
    }
    return replace(transcript, record={**transcript.record, outer: body} if outer else body)
