"""Applies edits to a view, and discards those that would lose what must stay."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise, takewhile

from ctxcli.core.markers import Note
from ctxcli.core.transcript import Message, Step
from ctxcli.engine.edits import Action, AddNote, Change, ChangeLog, Drop, Edit, Extend, Hold, Merge, Report, Shorten
from ctxcli.engine.items import Item, ItemKind, tokens_of
from ctxcli.engine.view import View

_NOTE_POSITIONS = {note: -number for number, note in enumerate(Note, 1)}
_LEADING = (Note.PINNED, Note.MEMORY, Note.SUMMARY)


def apply(view: View, stage: str, edits: Iterable[Edit], changelog: ChangeLog, last_resort: bool = False) -> View:
    """`last_resort` lets the edits shorten the newest messages too."""
    draft = _Draft(view, stage, changelog)
    for edit in edits:
        match edit:
            case Drop():
                draft.drop(edit)
            case Shorten() if last_resort or draft.view.can_shorten(edit.item, edit.index):
                draft.shorten(edit)
            case Hold():
                draft.hold(edit)
            case Merge():
                draft.merge(edit)
            case Extend():
                draft.extend(edit)
            case AddNote():
                draft.add(edit)
            case Report():
                changelog.warnings += [edit.warning] if edit.warning else []
                changelog.calls += edit.calls
            case _ if not isinstance(edit, Edit):
                raise TypeError(f"it returned {type(edit).__name__}, which is not an edit")
    return draft.finish()


def with_step(view: View, item: Item, step: Step) -> Item:
    sizes = view.memo.meter.steps([step])[0]
    tokens = item.tokens - sum(item.sizes) + sum(sizes)
    return Item(item.position, item.kind, step, sizes, tokens, item.fixed, item.note, item.links)


def _shortened(view: View, item: Item, edit: Shorten) -> Item:
    """The same edit gives the same objects, so that an unchanged prefix is seen to be unchanged at a glance."""
    return with_step(view, item, view.memo.once(_with_text, item.step, edit.index, edit.text, edit.keep_media))


def _with_text(step: Step, index: int, text: str, keep_media: bool) -> Step:
    message = step.messages[index]
    edited = message.edited(texts=(text,), media=message.media if keep_media else ())
    return Step((*step.messages[:index], edited, *step.messages[index + 1 :]))


def _extended(step: Step, text: str) -> Step:
    *texts, last = step.head.texts or ("",)
    return Step((step.head.edited(texts=(*texts, last + text)),))


class _Draft:
    def __init__(self, view: View, stage: str, changelog: ChangeLog) -> None:
        self.view, self.stage, self.changelog = view, stage, changelog
        self.replaced: dict[int, Item | None] = {}
        self.removed: dict[int, Item] = {}
        self.notes: list[Item] = []

    def record(
        self, action: Action, messages: Sequence[Message], saved: int, why: str, note: Note | None = None
    ) -> None:
        self.changelog.changes.append(Change(self.stage, action, messages, saved, why, note))

    def drop(self, edit: Drop) -> None:
        if not edit.items:
            return
        protected, replaced = self.view.protected, self.replaced
        going = self.view.with_linked([item for item in edit.items if item.position not in protected])
        current = (replaced.get(item.position, item) for item in going)
        if items := [item for item in current if item]:
            self.removed = {item.position: item for item in items} | self.removed
            replaced.update(dict.fromkeys([item.position for item in items]))
            self.record("dropped", [m for item in items for m in item.step.messages], tokens_of(items), edit.reason)

    def shorten(self, edit: Shorten) -> None:
        if item := self.replaced.get(edit.item.position, edit.item):
            shorter = _shortened(self.view, item, edit)
            if shorter.tokens < item.tokens:
                self.removed.setdefault(item.position, item)
                self.replaced[item.position] = shorter
                message = item.step.messages[edit.index]
                self.record("shortened", [message], item.tokens - shorter.tokens, edit.reason)

    def hold(self, edit: Hold) -> None:
        if not edit.items:
            return
        room, protected, held = self.view.room + self.view.oversize, self.view.protected, set()
        for item in dict.fromkeys(self.replaced.get(item.position, item) for item in edit.items):
            if item and item.position not in protected and item.tokens <= room:
                held.add(item.position)
                room -= item.tokens
        if held:
            self.view = replace(self.view, held=self.view.held | held)

    def merge(self, edit: Merge) -> None:
        if any(item.position in self.view.protected or item.head.calls or item.links for item in edit.items):
            return
        if not self._is_one_speakers_run(edit.items):
            return
        first, *rest = edit.items
        messages = [item.head for item in edit.items]
        text = "\n\n".join(message.text for message in messages)
        merged = _shortened(self.view, first, Shorten(first, 0, text, edit.reason))
        self.replaced.update({first.position: merged} | dict.fromkeys(item.position for item in rest))
        self.record("merged", messages, tokens_of(list(edit.items)) - merged.tokens, edit.reason)

    def _is_one_speakers_run(self, items: Sequence[Item]) -> bool:
        """Joining any others would reorder or lose something, or put words in another's mouth."""
        if len({(item.kind, item.head.role) for item in items}) != 1 or len(items) < 2:
            return False
        if any(i.position in self.replaced or i.head.media or i.head.reasoning or i.head.opaque for i in items):
            return False
        return all(self._following.get(one) is other for one, other in pairwise(items))

    @cached_property
    def _following(self) -> dict[Item, Item]:
        return dict(pairwise(self.view.items))

    def extend(self, edit: Extend) -> None:
        message = edit.item.head
        longer = with_step(self.view, edit.item, self.view.memo.once(_extended, edit.item.step, edit.text))
        self.replaced[edit.item.position] = longer
        self.record("added", [message], edit.item.tokens - longer.tokens, edit.reason, Note.PINNED)

    def add(self, edit: AddNote) -> None:
        note = note_item(self.view, edit)
        self.notes.append(note)
        sources = [self.view.history.items[position].step for position in edit.sources]
        added = Change(self.stage, "added", [note.head], -note.tokens, edit.reason, edit.note, sources)
        self.changelog.changes.append(added)

    def finish(self) -> View:
        view, replaced = self.view, self.replaced
        if not replaced and not self.notes:
            return view
        items = [kept for item in view.items if (kept := replaced.get(item.position, item))]
        for note in self.notes:
            items.insert(_place_for(note, items), note)
        return replace(view, items=tuple(items), removed={**self.removed, **view.removed})


def note_item(view: View, edit: AddNote) -> Item:
    step = view.memo.note_step(edit.note, edit.text, edit.role)
    sizes = view.memo.meter.steps([step])[0]
    kind = ItemKind.SYSTEM if edit.note is Note.PINNED else ItemKind.NOTE
    fixed = edit.note in (Note.PINNED, Note.REMINDER)
    return Item(_NOTE_POSITIONS[edit.note], kind, step, sizes, sizes[0], fixed, edit.note)


def _place_for(note: Item, items: list[Item]) -> int:
    """System prompt, pins, memory, summary, history, recalled messages, documents, question, reminder."""
    if note.note is Note.REMINDER:
        return len(items) - bool(items and items[-1].step.unanswered)  # nothing may follow a call that still waits
    if note.note not in _LEADING:
        for index in range(len(items) - 1, -1, -1):
            if items[index].kind is ItemKind.USER:
                return index
    ahead = _LEADING[: _LEADING.index(note.note)] if note.note in _LEADING else _LEADING
    leads = (item.kind is ItemKind.SYSTEM or item.note in ahead for item in items)
    start = next((index for index, lead in enumerate(leads) if not lead), len(items))
    if note.note is Note.SUMMARY and note.head.role == "user":
        # Straight before a reply, it would be read back as something that the user typed.
        replies = takewhile(lambda item: item.kind is ItemKind.ASSISTANT and not item.head.calls, items[start:])
        end = start + len(list(replies))
        if end < len(items) and items[end].kind is ItemKind.USER:
            return end
    return start
