"""Keeps the order of turns valid after a cut: moves notes out of places where none may stand, and fills gaps."""

from dataclasses import replace
from itertools import zip_longest

from ctxcli.core.envelope import Demands
from ctxcli.core.markers import GAP_TEXT, Note
from ctxcli.engine.apply import note_item
from ctxcli.engine.changes import Change, ChangeLog
from ctxcli.engine.edits import AddNote
from ctxcli.engine.items import Item, tokens_of
from ctxcli.engine.view import View

_USER_GAP = AddNote(Note.GAP, GAP_TEXT, "the provider needs a user turn here")
_REPLY_GAP = AddNote(Note.GAP, Note.GAP.value, "the provider needs a reply here", "assistant")


def with_notes_in_place(view: View) -> View:
    """No note stands before a compaction or the results that a thread waits for, or after a turn still under way."""
    notes = [item for item in view.items if item.position < 0 and not item.head.is_system]
    if not notes:
        return view
    items = list(view.items)
    for reminder in (note for note in notes if note.note is Note.REMINDER):
        at = items.index(reminder)
        while at and (items[at - 1].links or (items[at - 1].head.is_system and items[at - 1].head.ties.anchored)):
            at -= 1
        items.remove(reminder)
        items.insert(at, reminder)
    if start := max((index + 1 for index, item in enumerate(items) if item.head.ties.leads), default=0):
        start = next((index for index in range(start, len(items)) if items[index].head.role != "tool"), len(items))
        items[:start] = sorted(items[:start], key=notes.__contains__)
    return view if tuple(items) == view.items else replace(view, items=tuple(items))


def with_gaps_filled(view: View, demands: Demands, changelog: ChangeLog) -> View:
    """A short turn goes in wherever the provider needs one from the other side."""
    if not (demands.user_first or demands.alternation):
        return view
    view = _without_spare_gaps(view, changelog)
    first = next((item.position for item in view.history.items if not item.head.is_system), None)
    items: list[Item] = []
    spoke: str | None = None  # the role of the last message, counting only system messages that must stay inline
    for item in view.items:
        if item.head.is_system and not (demands.system_between_turns and item.head.ties.anchored):
            items.append(item)
            continue
        as_logged = item.position == first if spoke is None else item.position - 1 == items[-1].position >= 0
        if gap := _gap_before(item, spoke, as_logged, demands):
            items.append(filler := note_item(view, gap))
            changelog.changes.append(Change("repair", "added", [filler.head], -filler.tokens, gap.reason, Note.GAP))
        items.append(item)
        spoke = "system" if item.head.is_system else item.step.messages[-1].role
    return view if len(items) == len(view.items) else replace(view, items=tuple(items))


def _without_spare_gaps(view: View, changelog: ChangeLog) -> View:
    """An earlier run's gap is spare once a turn beside it has gone. Filling around it would pile up gaps."""
    if not any(item.note is Note.GAP for item in view.items):
        return view
    spoken = [item for item in view.items if not item.head.is_system or item.head.ties.anchored]
    spare, replied = [], True
    for item, following in zip_longest(spoken, spoken[1:]):
        is_reply = item.head.role == "assistant"
        doubles = is_reply == replied or (following and following.head.role == item.head.role)
        if item.note is Note.GAP and doubles and not item.fixed:
            spare.append(item)
        else:
            replied = item.step.messages[-1].role == "assistant"
    if not spare:
        return view
    heads, reason = [item.head for item in spare], "a gap that is no longer needed"
    changelog.changes.append(Change("repair", "dropped", heads, tokens_of(spare), reason))
    return replace(view, items=tuple(item for item in view.items if item not in spare))


def _gap_before(item: Item, spoke: str | None, as_logged: bool, demands: Demands) -> AddNote | None:
    """Neighbours that came together are left so, unless they are known to be refused."""
    head = item.head
    if head.is_system:
        return _USER_GAP if spoke in (None, "assistant") and not as_logged else None
    if head.role == "assistant" and spoke is None:
        is_refused = demands.alternation or demands.joins_turns or (demands.user_before_calls and head.calls)
        return _USER_GAP if (is_refused or not as_logged) and not head.ties.leads else None
    if head.role == "assistant":
        after_reply = demands.alternation or (demands.user_before_calls and head.calls and not as_logged)
        return _USER_GAP if spoke == "assistant" and after_reply and not (as_logged and item.links) else None
    if head.role == "tool" or spoke in (None, "assistant"):
        return None
    if spoke == "system":
        return None if as_logged else _REPLY_GAP
    return _REPLY_GAP if demands.alternation and not (as_logged and head.ties.shares_turn) else None
