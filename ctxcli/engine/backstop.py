"""The plainest way to make a request fit, with which every strategy ends."""

from ctxcli.core.markers import Note
from ctxcli.engine.edits import Drop, Edit
from ctxcli.engine.items import Item, ItemKind, tokens_of
from ctxcli.engine.squeeze import LONG, least_size, long_slots, squeeze
from ctxcli.engine.view import View

BACKSTOP = "tokens"  # its name in a change log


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
