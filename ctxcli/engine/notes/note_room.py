"""How much room a note is given, against the recent messages."""

from ctxcli.core.markers import Note
from ctxcli.engine.backstop import least_size
from ctxcli.engine.items import tokens_of
from ctxcli.engine.view import View

_SMALLEST_USEFUL = 100  # tokens: a heading and a few facts
_SMALLEST_FOR_TOOLS = 500
_WORTH_NOTING = 0.15
_STABLE_SHARE = 0.7


def worth_writing(view: View) -> int:
    """The most that a note should take: more would remove whole messages only to quote them in pieces."""
    earlier = [item for item in view.notes if item.note in (Note.SUMMARY, Note.RECALL)]
    steps = view.dialogue if view.history.is_agent_run else ()
    printed = sum([sum(item.sizes[item.outputs.start :]) for item in steps]) / view.size
    if printed:  # most of what tools print is not worth noting
        return max(int(view.excess * (1 - printed * (1 - _WORTH_NOTING))) + tokens_of(earlier), _SMALLEST_FOR_TOOLS)
    return view.excess + tokens_of(earlier) + _SMALLEST_USEFUL


def recent_sizes(view: View) -> tuple[int, int]:
    """The recent messages' tokens: whole, and with the long ones shortened."""
    return sum(map(tokens_of, view.recent)), sum(least_size(view, unit) for unit in view.recent)


def reserve_behind_recent(view: View, wanted: int) -> int:
    """The recent messages come first wherever the budget can hold them all. After a stable cut they soon grow back,
    while a fact that the note loses is gone for good."""
    whole, least = recent_sizes(view)
    free = view.room // 3 if least > view.room else max(view.room - whole, min(view.room // 2, view.room - least))
    if view.settings.stable:
        free = max(free, int(_STABLE_SHARE * view.room))
    return max(0, min(wanted, worth_writing(view), free))
