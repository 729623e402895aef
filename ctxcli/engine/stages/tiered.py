from dataclasses import dataclass

from ctxcli.engine.edits import Drop, Edit
from ctxcli.engine.items import Item
from ctxcli.engine.notes.note_room import reserve_behind_recent
from ctxcli.engine.stage import Stage, option
from ctxcli.engine.stages.summary import summarise
from ctxcli.engine.view import View

_HOUR = 3600


@dataclass(frozen=True)
class Tiered(Stage):
    """Goes by age, counted from the last message or --now: the newest stay verbatim, older ones are summarised, and
    the oldest are reduced to their facts. Without timestamps, it summarises what the budget removes.

    It breaks the prompt cache whenever a message passes from one tier to the next.
    """

    name = "tiered"
    verbatim_hours: float = option(1.0, "age under which messages stay as they are")
    summary_hours: float = option(24.0, "age under which messages are summarised")
    note_tokens: int = option(600, "the most that the note may take")

    def edits(self, view: View) -> list[Edit]:
        oldest_kept = _now(view) - self.verbatim_hours * _HOUR
        aged = [index for index, unit in enumerate(view.old) if _is_before(unit[-1], oldest_kept)]
        dropped = [item for unit in view.old[: aged[-1] + 1] for item in unit] if aged else []
        return [Drop(dropped, f"over {self.verbatim_hours:g} h old")]

    def reserve(self, view: View) -> int:
        return reserve_behind_recent(view, self.note_tokens)

    def note(self, view: View) -> list[Edit]:
        oldest_summarised = _now(view) - self.summary_hours * _HOUR
        aged = [position for position, item in view.removed.items() if _is_before(item, oldest_summarised)]
        last_aged = max(aged, default=None)
        room = min(self.note_tokens, -view.excess)
        return summarise(view, room, lambda position: last_aged is None or position > last_aged)


def _now(view: View) -> float:
    if view.settings.moment is not None:
        return view.settings.moment
    times = (item.head.log.timestamp for item in reversed(view.items))
    return next((time for time in times if time is not None), 0.0)


def _is_before(item: Item, time: float) -> bool:
    return item.head.log.timestamp is not None and item.head.log.timestamp < time
