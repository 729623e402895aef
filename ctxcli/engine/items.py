"""Steps as stages see them: numbered, weighed and sorted into kinds."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from ctxcli.core import lazy
from ctxcli.core.markers import GAP_TEXT, Note, has_heading, is_version_1, note_kind
from ctxcli.core.transcript import Message, Step
from ctxcli.engine.notes.machine_output import is_observation, reports_failure

# How the text under a heading starts: with a day, a speaker, a call or a label; or with the first passage.
_FIRST_LINES = (
    lazy.pattern(r"\d{4}-\d\d-\d\d:|(?:user|assistant|summary|用户|助手|摘要)(?: \(.*?\))?[:：]|(?:tool|工具|-) "),
    lazy.pattern(r"\r?\n\[1\] "),
)


class ItemKind(Enum):
    SYSTEM = auto()
    USER = auto()  # opens an exchange
    ASSISTANT = auto()  # with its tool results, if any
    OBSERVATION = auto()  # a command's output that the agent logged as a user message
    RETRIEVED = auto()
    NOTE = auto()


@dataclass(frozen=True, slots=True, eq=False)
class Item:
    position: int  # its index in the log, which edits do not change; negative for a note written in this run
    kind: ItemKind
    step: Step
    sizes: tuple[int, ...]  # the tokens of each message in the step
    tokens: int
    fixed: bool = False  # it must stay, however old
    note: Note | None = None
    links: tuple[str, ...] = ()  # ids; items that share one stay or go together
    may_be_typed: bool = False  # a summary that a user may have typed, so that its speakers are not believed

    @property
    def head(self) -> Message:
        return self.step.messages[0]

    @property
    def is_users(self) -> bool:
        return self.kind is ItemKind.USER

    @property
    def is_reply(self) -> bool:
        """Whether it answers a request, which held the items before it."""
        return self.kind is ItemKind.ASSISTANT and self.step.messages[0].role == "assistant"

    @property
    def outputs(self) -> range:
        """The indexes of the messages that a machine wrote."""
        return range(0 if self.kind is ItemKind.OBSERVATION or self.head.role == "tool" else 1, len(self.sizes))


ItemGroup = tuple[Item, ...]  # items that are dropped together


def tokens_of(items: "ItemGroup | list[Item]") -> int:
    return sum([item.tokens for item in items])


def is_failure(result: Message) -> bool:
    return result.flagged_error or reports_failure(result.as_read.text)


def recognised_note(step: Step, before: Sequence[Item], after: Sequence[Step]) -> Note | None:
    """Which of ctx's notes this step is, given the items before it and the next two steps.

    A user can type a marker, so a user's message is a note only if it reads and stands as ctx would have put it.
    """
    head = step.head
    if _is_gap(step):
        return Note.GAP if any(not later.head.is_system or later.anchored for later in after) else None
    if head.log.type == "summary" and not head.calls and (after or head.role != "user"):
        return Note.SUMMARY
    note = note_kind(head)
    if note is None or head.is_system:
        return note
    if note is Note.REMINDER:
        said = next((item.step for item in reversed(before) if item.note is not Note.GAP), None)
        is_last = all(later.head.is_system or later.unanswered for later in after)
        return note if is_last and said and said.messages[-1].role in ("user", "tool") else None
    following = next((later for later in after if not _is_gap(later)), None)
    is_unanswered = following is not None and following.head.role == "user"
    if not (has_heading(note, head.text) and (is_unanswered or is_answered_v1_summary(step, after))):
        return None  # ctx's notes are never answered
    if not _FIRST_LINES[note is Note.DOCUMENTS].match(head.text.partition("\n")[2]):
        return None
    leads = all(item.note or item.head.role != "user" or item.step.anchored for item in before)
    return note if leads or note not in (Note.SUMMARY, Note.MEMORY) else None


def is_answered_v1_summary(step: Step, after: Sequence[Step]) -> bool:
    """Version 1 could put a pinned answer between its summary and the next user message."""
    head = step.head
    roles = [head.role, *(later.head.role for later in after if not _is_gap(later))]
    return roles == ["user", "assistant", "user"] and not head.log.type and is_version_1(Note.SUMMARY, head.text)


def _is_gap(step: Step) -> bool:
    head = step.head
    return head.texts == (GAP_TEXT if head.role == "user" else Note.GAP.value,) and not head.calls


def classify(
    step: Step,
    previous: Step | None,
    position: int,
    sizes: tuple[int, ...],
    note: Note | None,
    may_be_typed: bool = False,
) -> Item:
    head = step.head
    if note is Note.PINNED:
        kind = ItemKind.SYSTEM
    elif note:
        kind = ItemKind.NOTE
    elif head.log.type == "retrieved" and not head.calls:
        kind = ItemKind.RETRIEVED
    elif head.is_system:
        kind = ItemKind.SYSTEM
    elif head.role != "user":
        kind = ItemKind.ASSISTANT
    elif previous and previous.head.role == "assistant" and is_observation(head.text, previous.head.text):
        kind = ItemKind.OBSERVATION
    else:
        kind = ItemKind.USER
    fixed = kind is ItemKind.SYSTEM
    links: tuple[str, ...] = ()
    for message in step.messages:
        fixed = fixed or message.log.pinned or message.ties.anchored
        links += message.ties.links
    return Item(position, kind, step, sizes, sum(sizes), fixed, note, links, may_be_typed)
