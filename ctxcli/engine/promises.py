"""The promises, enforced in one place: it fits or it fails, the provider accepts it, and what must stay stays."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest

from ctxcli import formats
from ctxcli.core.markers import CUT, Note, note_of
from ctxcli.core.transcript import Step
from ctxcli.engine.apply import apply
from ctxcli.engine.backstop import BACKSTOP, oldest_first, shortened, slots, squeeze
from ctxcli.engine.edits import Change, ChangeLog, Edit, Shorten, TrimmedSteps
from ctxcli.engine.items import Item, ItemKind, tokens_of
from ctxcli.engine.view import View
from ctxcli.formats.finding import Repair, Request
from ctxcli.formats.registry import api_format_of
from ctxcli.formats.rules import repaired
from ctxcli.tokens.meter import Meter

LAST_RESORT = "last resort"
QUESTION_SHORTENED = "shortened the last user message, as nothing else was left to remove"
_SHORTEST_QUESTION = 24  # tokens; a question cut further says nothing, and failing is more honest


def keep_promises(
    view: View, logged: Request, with_valid_thinking: Callable[[View, ChangeLog], View], changelog: ChangeLog
) -> TrimmedSteps:
    """The engine's one loop: repair the request, count it as written, and make it smaller until it fits the target."""
    budget, meter, shrinking = view.target, view.memo.meter, ChangeLog()
    while True:
        repairs = ChangeLog()
        valid = with_valid_thinking(_with_links_restored(view, repairs), repairs)
        valid = _without_spare_gaps(_with_notes_in_place(valid), repairs)
        request = replace(logged, steps=[item.step for item in valid.items], seams=_seams(valid))
        request, made = repaired(request, "request")
        repairs.changes += [change_for(repair, meter) for repair in made]
        tokens = _tokens_as_written(request, meter)
        if tokens <= budget:
            changelog.include(shrinking)
            changelog.include(repairs)
            steps = tuple(request.steps)
            return TrimmedSteps(steps, tokens, budget, changelog, sent_once=_sent_once(valid, steps))
        smaller = _smaller(replace(view, target=view.size - (tokens - budget)), shrinking)
        if smaller is None:
            untrimmed = tuple(item.step for item in view.history.items)
            return TrimmedSteps(untrimmed, meter.request(untrimmed), budget, changelog, _itemised(valid, tokens))
        view = smaller


def change_for(repair: Repair, meter: Meter) -> Change:
    saved = sum(meter.steps([repair.step])[0]) - sum(map(sum, meter.steps(repair.replacement)))
    if repair.action == "added":
        gap = repair.replacement[0].head
        return Change("repair", "added", [gap], saved, repair.reason, note_of(gap.text))
    return Change("repair", repair.action, repair.step.messages, saved, repair.reason)


def _with_links_restored(view: View, changelog: ChangeLog) -> View:
    """A stable cut may have had no room for a call that awaited its result. The call comes back with that."""
    if not view.history.totals.has_links:
        return view
    kept, items = {item.position for item in view.items}, list(view.items)
    needed = replace(view, items=view.history.items).with_linked([item for item in view.items if item.links])
    for item in (item for item in needed if item.position not in kept):
        later = (index for index, other in enumerate(items) if other.position > item.position)
        items.insert(next(later, len(items)), item)
        reason = "brought back, as a later message refers to it"
        changelog.changes.append(Change("repair", "repaired", item.step.messages, -item.tokens, reason))
    return replace(view, items=tuple(items))


def _with_notes_in_place(view: View) -> View:
    """No note stands before a compaction or the results that a thread waits for, or after a turn still under way."""
    notes = {item for item in view.items if item.position < 0 and not item.head.is_system}
    if not notes:
        return view
    items: list[Item] = []
    for item in view.items:
        at = len(items)
        while item.note is Note.REMINDER and item in notes and at and _ends_its_turn(items[at - 1], view):
            at -= 1
        items.insert(at, item)
    if start := max((index + 1 for index, item in enumerate(items) if item.head.ties.leads), default=0):
        start = next((index for index in range(start, len(items)) if items[index].head.role != "tool"), len(items))
        items[:start] = sorted(items[:start], key=notes.__contains__)
    return replace(view, items=tuple(items))


def _ends_its_turn(item: Item, view: View) -> bool:
    """Whether no user message may follow the item. Anthropic takes a later system message only before a reply."""
    is_inline = (
        item.position > 0 and view.history.envelope.api == "anthropic" and view.history.running[item.position].said
    )
    return bool(item.links or (item.head.is_system and (item.head.ties.anchored or is_inline)))


def _seams(view: View) -> set[Step]:
    """The steps that follow another turn than they did in the log."""
    logged, seams, before = view.history.logged, set(), -1
    for item in view.items:
        if _is_turn(item):
            between = range(item.position - 1, before, -1)
            if item.position < 0 or before < -1 or (between and any(_is_turn(logged[at]) for at in between)):
                seams.add(item.step)
            before = item.position if item.position >= 0 else -2
    return seams


def _is_turn(item: Item) -> bool:
    return item.kind is not ItemKind.SYSTEM or item.head.ties.anchored


def _without_spare_gaps(view: View, changelog: ChangeLog) -> View:
    """An earlier run's gap is spare once a turn beside it has gone. Filling around it would pile up gaps."""
    if not (any(item.note is Note.GAP for item in view.items) and _seams(view)):
        return view
    spoken, spare, replied = [item for item in view.items if _is_turn(item)], [], True
    for item, following in zip_longest(spoken, spoken[1:]):
        is_reply = item.head.role == "assistant"
        doubles = is_reply == replied or (following and following.head.role == item.head.role)
        if item.note is Note.GAP and doubles and not item.fixed:
            spare.append(item)
        else:
            replied = item.step.messages[-1].role == "assistant"
    if spare:
        heads, reason = [item.head for item in spare], "a gap that is no longer needed"
        changelog.changes.append(Change("repair", "dropped", heads, tokens_of(spare), reason))
    return replace(view, items=tuple(item for item in view.items if item not in spare))


def _tokens_as_written(request: Request, meter: Meter) -> int:
    """A format with a top-level system field may move a later system message into it, which changes the count."""
    steps, transcript = request.steps, request.transcript
    if api_format_of(transcript.format).hoists_system and any(step.messages[0].is_system for step in steps[1:]):
        steps = formats.read_value(formats.write(transcript, steps, "request")).steps
    return meter.request(steps)


def _sent_once(view: View, steps: Sequence[Step]) -> tuple[int, ...]:
    """The indexes of the notes that the next request will not have in the same place."""
    passing = (Note.RECALL, Note.DOCUMENTS, Note.REMINDER)
    notes = {item.step for item in view.items if item.position < 0 and item.note in passing}
    return tuple(sorted({step: index for index, step in enumerate(steps) if step in notes}.values())) if notes else ()


def _smaller(view: View, changelog: ChangeLog) -> View | None:
    """The view after the mildest measure that still has an effect."""
    if (smaller := apply(view, BACKSTOP, oldest_first(view), changelog)) is not view:
        return smaller
    if view.held and view.excess > view.oversize:
        return replace(view, held=frozenset())
    for reason, edits in _last_resorts(view):
        if (smaller := apply(view, LAST_RESORT, edits, changelog, last_resort=True)) is not view:
            if reason not in changelog.warnings:
                changelog.warnings.append(reason)
            return smaller
    return None


def _last_resorts(view: View) -> Iterator[tuple[str, list[Edit]]]:
    results = [(item, index) for item in view.items for index in range(item.head.role != "tool", len(item.sizes))]
    results = [(item, index) for item, index in results if not item.step.messages[index].log.pinned]
    reason = "shortened the newest tool results, as nothing else was left to remove"
    yield reason, squeeze(view, slots(view, results), view.excess, reason, floor=0)
    yield reason, [replace(shortened(view, item, index, 0, reason), keep_media=False) for item, index in results]
    yield reason, [Shorten(item, index, f"{CUT}]", reason, keep_media=False) for item, index in results]
    asked = [(item, 0) for item in view.newest if item.kind is not ItemKind.ASSISTANT and not item.head.log.pinned]
    reason = QUESTION_SHORTENED
    yield reason, squeeze(view, slots(view, asked), view.excess, reason, _SHORTEST_QUESTION)


def _itemised(view: View, total: int) -> tuple[tuple[str, int], ...]:
    tokens: Counter[str] = Counter()
    for item in view.items:
        if item.kind is ItemKind.SYSTEM:
            what = "system prompt"
        elif item.note:
            what = "notes"
        elif item in view.newest:
            what = "newest tool step" if item.kind is ItemKind.ASSISTANT else "last user message"
        else:
            what = "pinned messages"
        tokens[what] += sum(item.sizes)
    apart = "system prompt, " * bool(view.history.envelope.system)
    tokens[f"{apart}tool definitions and framing"] = total - tokens.total()
    return tuple(tokens.items())
