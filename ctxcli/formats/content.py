"""Message content, a string or a list of parts: reading it, and patching it to match an edited message."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from ctxcli.core.transcript import NO_TIES, SYNTHETIC, Call, Json, LogFields, Media, Message, Reasoning, Role, Ties
from ctxcli.formats.fields import Malformed, children, expect, json_text, kind_of, optional, required
from ctxcli.formats.media import holds_media, read_media, split_media

_TEXT_TYPES = ("text", "input_text", "output_text")
_THINKING_TYPES = ("thinking", "redacted_thinking")
_OPAQUE_TYPES = ("refusal", "document", "document_url", "reference")
_CACHE_MARKS = ("cache_control", "prompt_cache_breakpoint")
MOST_CACHE_MARKS = 4  # in one request, at every provider that has them
EMPTY_BUT_VALID = ("",)  # as a message's `opaque`, it keeps an empty message from being taken for a fault
UNMATCHED = f"{SYNTHETIC}unmatched"  # the call id of a result that has no id and finds no call

# Each API has a table, `PARTS`, of what its types of message part are. A type that is not in it is "anchored".
PartKind = Literal[
    "text",
    "reasoning",
    "media",
    "call",  # of a function, which the client runs
    "result",
    "action",  # a call of a tool that the API defines and the client runs, such as a shell
    "action_result",
    "either_side_action",  # its own fields say whether the client or the provider runs it
    "hosted_call",  # the provider runs it
    "hosted_result",
    "other",  # it is passed on unread, and counts as its JSON
    "anchored",  # likewise, but it may change the request's tools or settings, so its message is never dropped
    "detail",  # it only says something about the part or the message that it is in
]


def part_table(names: Mapping[PartKind, str]) -> dict[str, PartKind]:
    """Each type's kind, from the types of each kind with spaces between them."""
    return {name: kind for kind, listed in names.items() for name in listed.split()}


@dataclass(slots=True)
class Content:
    """Collects what a message holds, part by part."""

    texts: list[str] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    media: list[Media] = field(default_factory=list)
    reasoning: list[Reasoning] = field(default_factory=list)
    opaque: list[str] = field(default_factory=list)
    links: list[str] = field(default_factory=list)
    anchored: bool = False

    def add(self, content: object, what: str = "'content'") -> "Content":
        for part in as_parts(content, what):
            self.add_part(part)
        return self

    def add_said(self, content: object) -> "Content":
        """For a message's own parts, where one of an unknown type keeps the message in its place."""
        known = len(self.opaque)
        self.add(content)
        if len(self.opaque) > known:
            others = (part for part in as_parts(content) if kind_of_part(part) == "other")
            self.anchored |= any(part.get("type") not in _OPAQUE_TYPES for part in others)
        return self

    def add_part(self, part: Any) -> None:
        if isinstance(part, str):
            self.texts.append(part)
        elif is_text(expect(part, dict, "a content part")):
            self.texts.append(required(part, "text", str))
        elif is_reasoning(part):
            if isinstance(part.get("thinking"), list):  # Mistral's is itself a list of parts
                part = {"thinking": "".join(optional(inner, "text", str) or "" for inner in children(part, "thinking"))}
            text = optional(part, "text" if part.get("thought") else "thinking", str)
            sealed = optional(part, "signature", str) or optional(part, "data", str)
            self.reasoning.append(Reasoning(text or "", len(sealed or "")))
        elif media := read_media(part):
            self.media.append(media)
        else:
            self.add_opaque(part)

    def add_opaque(self, value: object) -> "Content":
        """A shape that ctx does not know counts as its JSON, apart from the pictures and files in it."""
        text, media = split_media(json_text(value))
        self.opaque.append(text)
        self.media += media
        return self

    def add_anchored(self, value: object) -> "Content":
        """For what changes the request's tools or settings, or may do so for all that ctx knows."""
        self.anchored = True
        return self.add_opaque(value)

    def link(self, *ids: object) -> None:
        self.links += [id for id in ids if id and isinstance(id, str)]

    def message(
        self, role: Role, raw: object, line: int, log: LogFields, call_id: str | None = None, name: str | None = None
    ) -> Message:
        media, reasoning, opaque = tuple(self.media), tuple(self.reasoning), tuple(self.opaque)
        ties = Ties(self.anchored, tuple(self.links)) if self.anchored or self.links else NO_TIES
        texts, calls = tuple(self.texts), tuple(self.calls)
        return Message(role, texts, calls, call_id, name, media, reasoning, opaque, log, line, raw, ties=ties)


class Unanswered:
    """The latest reply's calls, for formats whose results find their call by name or by order."""

    def __init__(self, calls: Sequence[Call] = ()) -> None:
        self._names = {call.id: call.name for call in calls}
        self._ids: dict[str, list[str]] = {}
        for call in reversed(calls):
            self._ids.setdefault(call.name, []).append(call.id)

    def claim(self, name: str | None, id: str | None = None) -> str:
        """The neutral id of the call that a result answers."""
        if id not in self._names:
            named = self._ids.get(name or "", [])
            while named and named[-1] not in self._names:
                named.pop()
            first = named[-1] if named else None if name else next(iter(self._names), None)
            if first is None or (id and not first.startswith(SYNTHETIC)):
                return id or UNMATCHED
            id = first
        assert id is not None
        del self._names[id]
        return id


def synthetic_id(name: str, position: int) -> str:
    """It depends only on the call's own message, so it is the same after other messages are dropped."""
    return f"{SYNTHETIC}{name}:{position}"


def as_parts(content: object, what: str = "'content'") -> list[Any]:
    if isinstance(content, list):
        return content
    if content is None:
        return []
    if isinstance(content, str):
        return [content]
    raise Malformed(f"{what} must be text or a list of parts, not {kind_of(content)}")


def is_text(part: Json | str) -> bool:
    if isinstance(part, str):
        return True
    if "type" in part:
        return part["type"] in _TEXT_TYPES
    return part.get("text") is not None and not part.get("thought")


def is_reasoning(part: Json) -> bool:
    return part.get("type") in _THINKING_TYPES or bool(part.get("thought"))


def text_part(text: str, kind: str | None = "text") -> Json:
    return {"type": kind, "text": text} if kind else {"text": text}


def aligned(old: Sequence[str], new: Sequence[str]) -> list[str | None]:
    """For each old text its replacement, or None if it goes; then any texts beyond those.

    When some must go, those that stay are matched up first, so that each keeps its own part's other fields.
    """
    surplus, last_seen = len(old) - len(new), {text: index for index, text in enumerate(old)}
    placed: list[str | None] = []
    taken = 0
    for index, text in enumerate(old):
        if taken == len(new):
            placed.append(None)
        elif surplus > 0 and text != new[taken] and (not text.strip() or last_seen.get(new[taken], -1) > index):
            placed.append(None)
            surplus -= 1
        else:
            placed.append(new[taken])
            taken += 1
    return [*placed, *new[taken:]]


def kind_of_part(part: Any) -> PartKind:
    if is_text(part):
        return "text"
    if is_reasoning(part):
        return "reasoning"
    if part.get("type") == "tool_use" or "functionCall" in part:
        return "call"
    return "media" if holds_media(part) else "other"


def patched(
    content: Any,
    message: Message,
    kind: str | None = "text",
    texts: Sequence[str | None] | None = None,
    sort: Callable[[Any], PartKind] = kind_of_part,
) -> Any:
    """The content with the message's edits made.

    `kind` is the type of a new text part. `texts` is the content's share of `aligned`, if it has only a share.
    """
    before = message.original
    if before is None:
        return content
    placed = aligned(before.texts, message.texts) if texts is None else texts
    if not isinstance(content, list):
        kept = [text for text in placed if text is not None]
        return kept[0] if len(kept) == 1 else [text_part(text, kind) for text in kept]
    stays = {"reasoning": message.reasoning, "media": message.media or not before.media}
    parts, remaining, first_call = [], iter(placed), None
    for part in content:
        if (found := sort(part)) == "text":
            if (text := next(remaining)) is not None:
                parts.append(text if isinstance(part, str) else {**part, "text": text})
        elif stays.get(found, True):
            first_call = len(parts) if found == "call" and first_call is None else first_call
            parts.append(part)
    at = len(parts) if first_call is None else first_call
    parts[at:at] = [text_part(text, kind) for text in remaining if text is not None]
    if (mark := mark_in(content)) and not mark_in(parts):
        return with_mark(parts, mark, kind) or parts
    return parts


def mark_in(parts: Iterable[Any]) -> Json | None:
    """The last cache breakpoint on these parts, as the field that makes it."""
    marks = [{key: part[key]} for part in parts if isinstance(part, dict) for key in _CACHE_MARKS if part.get(key)]
    return marks[-1] if marks else None


def with_mark(content: Any, mark: Json, kind: str | None = "text") -> list[Any] | None:
    """The content as parts, with a cache breakpoint on the last that can bear one. None if none can."""
    parts = [text_part(part, kind) if isinstance(part, str) else part for part in as_parts(content)]
    for index, part in reversed(list(enumerate(parts))):
        if part["text"].strip() if is_text(part) else kind_of_part(part) in ("call", "media"):
            return [*parts[:index], part | mark, *parts[index + 1 :]]
    return None


def fresh(message: Message, kind: str = "text") -> Any:
    """The content of a message that ctx wrote."""
    return [text_part(text, kind) for text in message.texts] if len(message.texts) > 1 else message.text
