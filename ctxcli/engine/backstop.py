"""The plainest way to make a request fit, with which every strategy ends: drop the oldest, and shorten the longest."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ctxcli.core.markers import Note
from ctxcli.engine.edits import Drop, Edit, Shorten
from ctxcli.engine.items import Item, ItemGroup, ItemKind, tokens_of
from ctxcli.engine.view import View

BACKSTOP = "tokens"  # its name in a change log

LONG = 80  # tokens; a message is dropped rather than cut below this, since a shorter piece says little


def oldest_first(view: View) -> list[Edit]:
    """Edits that bring the view to its target, as far as what is protected allows."""
    excess = view.excess
    if excess <= 0:
        return []
    spent = [item for item in view.notes if _is_spent(item, view)]
    excess -= tokens_of(spent)
    oldest: list[Item] = []
    for unit in view.old:
        if excess <= 0:
            break
        oldest += unit
        excess -= tokens_of(unit)
    edits: list[Edit] = [Drop(spent, "a note for an earlier question"), Drop(oldest, "oldest, and over the budget")]
    if excess > 0:
        edits += _shrink_the_rest(view, [item for item in view.notes if item not in spent], excess)
    return edits


def _is_spent(note: Item, view: View) -> bool:
    """Whether the note was written for a question that has since been answered."""
    if note.note in (Note.SUMMARY, Note.MEMORY) or note.position < 0:
        return False
    asked = view.question.position if view.question else 0
    return any(
        item.kind is ItemKind.ASSISTANT and note.position < item.position < asked for item in view.dialogue[::-1]
    )


def _shrink_the_rest(view: View, notes: list[Item], excess: int) -> list[Edit]:
    """Fit the recent messages and the notes. Notes outlast the messages, but not by taking over half the room."""
    recent = view.recent
    room = tokens_of(notes) + sum(map(tokens_of, recent)) - excess
    least = [least_size(view, unit) for unit in recent]
    note_room = max(room - sum(least), room // 2, min(room, 2 * LONG))
    edits: list[Edit] = []
    while notes and sum(least_size(view, (note,)) for note in notes) > note_room:
        dropped = max(notes, key=lambda note: (note.note is not Note.SUMMARY, note.tokens))
        notes = [note for note in notes if note is not dropped]
        edits.append(Drop([dropped], "no room for this note"))
    edits += squeeze(view, long_slots(view, notes), tokens_of(notes) - note_room, "a note too long for the budget")
    room -= min(tokens_of(notes), max(note_room, 0))
    first, needed = 0, sum(least)
    while first < len(recent) and needed > room:
        needed -= least[first]
        first += 1
    kept = [item for unit in recent[first:] for item in unit]
    edits.append(Drop([item for unit in recent[:first] for item in unit], "recent, but too large even when shortened"))
    return edits + _shorten_recent(view, kept, tokens_of(kept) - room)


def _shorten_recent(view: View, kept: list[Item], excess: int) -> list[Edit]:
    """The latest of them is what the question most likely refers to, so it is spared where the others can pay."""
    candidates = long_slots(view, kept)
    earlier = [slot for slot in candidates if slot.item is not max(kept, key=lambda item: item.position)]
    if sum(slot.tokens - LONG for slot in earlier) >= excess:
        candidates = earlier
    return squeeze(view, candidates, excess, "long, and shortened to keep the recent messages")


@dataclass(frozen=True, slots=True)
class Slot:
    """A message whose text can be shortened."""

    item: Item
    index: int
    tokens: int  # of the text alone


def slots(view: View, places: Iterable[tuple[Item, int]]) -> list[Slot]:
    listed = list(places)
    sizes = view.memo.meter.texts([item.step.messages[index].text for item, index in listed])
    return [Slot(item, index, size) for (item, index), size in zip(listed, sizes, strict=True)]


def long_slots(view: View, items: Iterable[Item], longer_than: int = LONG) -> list[Slot]:
    places = (
        (item, index)
        for item in items
        if item.tokens > longer_than
        for index, size in enumerate(item.sizes)
        if size > longer_than and view.can_shorten(item, index)
    )
    return [slot for slot in slots(view, places) if slot.tokens > longer_than]


def least_size(view: View, unit: ItemGroup) -> int:
    """The unit's tokens once its long messages are as short as they get."""
    return tokens_of(unit) - sum(slot.tokens - LONG for slot in long_slots(view, unit))


def squeeze(view: View, candidates: Sequence[Slot], excess: int, reason: str, floor: int = LONG) -> list[Edit]:
    if excess <= 0:
        return []
    cap = max(floor, _level([slot.tokens for slot in candidates], excess))
    return [shortened(view, slot.item, slot.index, cap, reason) for slot in candidates if slot.tokens > cap]


def shortened(view: View, item: Item, index: int, max_tokens: int, reason: str) -> Shorten:
    """A result is cut afresh from its original, to which its marker refers."""
    message = item.step.messages[index]
    if index not in item.outputs and message.role != "tool":
        return Shorten(item, index, view.memo.shorten(message.text, max_tokens), reason)
    text = message.as_read.text
    return Shorten(item, index, view.memo.shorten(text, max_tokens, view.history.reference(text)), reason)


def _level(sizes: list[int], excess: int) -> int:
    """The greatest length such that cutting every size down to it saves `excess`."""
    ordered = sorted(sizes, reverse=True)
    total = 0
    for count, size in enumerate(ordered, 1):
        total += size
        level = (total - excess) // count
        if count == len(ordered) or level >= ordered[count]:
            return level
    return 0
