"""Shortens the longest of several messages, all to one length, until they fit together."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ctxcli.engine.edits import Edit, Shorten
from ctxcli.engine.items import Item, ItemGroup, tokens_of
from ctxcli.engine.view import View

LONG = 80  # tokens; a message is dropped rather than cut below this, since a shorter piece says little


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
