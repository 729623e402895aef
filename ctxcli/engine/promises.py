"""The promises, enforced in one place: it fits or it fails, the provider accepts it, and what must stay stays."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from ctxcli.core.markers import CUT
from ctxcli.engine.apply import apply
from ctxcli.engine.backstop import BACKSTOP, oldest_first
from ctxcli.engine.changes import ChangeLog, TrimmedSteps
from ctxcli.engine.edits import Edit, Shorten
from ctxcli.engine.items import ItemKind
from ctxcli.engine.repairs import REPAIRS, Rules
from ctxcli.engine.squeeze import shortened, slots, squeeze
from ctxcli.engine.view import View

LAST_RESORT = "last resort"
_SHORTEST_QUESTION = 24  # tokens; a question cut further says nothing, and failing is more honest


def keep_promises(view: View, rules: Rules, changelog: ChangeLog) -> TrimmedSteps:
    """The engine's one loop: repair the request, count it as written, and make it smaller until it fits the target."""
    budget, meter, shrinking = view.target, view.memo.meter, ChangeLog()
    while True:
        valid, repairs = view, ChangeLog()
        for repair in REPAIRS:
            valid = repair(valid, rules, repairs)
        steps = tuple([item.step for item in valid.items])
        tokens = rules.tokens_as_written(steps, meter)
        if tokens <= budget:
            changelog.include(shrinking)
            changelog.include(repairs)
            return TrimmedSteps(steps, tokens, budget, changelog)
        smaller = _smaller(replace(view, target=view.size - (tokens - budget)), shrinking)
        if smaller is None:
            untrimmed = tuple(item.step for item in view.history.items)
            return TrimmedSteps(untrimmed, meter.request(untrimmed), budget, changelog, _itemised(valid, tokens))
        view = smaller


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
    reason = "shortened the last user message, as nothing else was left to remove"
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
    tokens["tool definitions and framing"] = total - tokens.total()
    return tuple(tokens.items())
