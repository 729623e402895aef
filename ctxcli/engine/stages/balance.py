from dataclasses import dataclass

from ctxcli.engine.agent.signals import MARKER_TOKENS
from ctxcli.engine.edits import Edit, Shorten
from ctxcli.engine.notes.trail import trail_room, trail_values
from ctxcli.engine.notes.writing import Draft, matches
from ctxcli.engine.stage import Stage, option
from ctxcli.engine.stages.shortening import masked
from ctxcli.engine.stages.summary import model_summary, recent_sizes, worth_writing
from ctxcli.engine.view import View

_ALWAYS_ALLOWED = 6000  # tokens of note; past this it takes at most a quarter of the room
_MOST_FOR_RECENT = 0.5
_MODEL_SUMMARY = 600  # tokens


@dataclass(frozen=True)
class Balance(Stage):
    """Keeps the recent turns, and fills the rest of the budget with a note that quotes what was removed: the user's
    words, what bears on the question, and the sentences and tool records that say most for their size.

    The note changes with each question, which breaks the prompt cache, unless --stable is on.
    """

    name = "balance"
    recalls = True
    recent_share: float = option(0.3, "share of the room to which long recent messages are shortened", most=1)
    note_tokens: int | None = option(None, "the most that the note may take")

    def edits(self, view: View) -> list[Edit]:
        return [*self._masks(view)] if view.excess > 0 and not view.history.is_coding_run else []

    def reserve(self, view: View) -> int:
        if view.history.is_coding_run:
            return min(trail_room(view), self._most(view))
        whole, least = recent_sizes(view)
        share = int(self.recent_share * view.room)
        takes_most = whole > _MOST_FOR_RECENT * view.room
        whole -= sum(edit.item.sizes[edit.index] - MARKER_TOKENS for edit in self._masks(view))
        for_recent = min(whole, share if takes_most else max(share, least))
        return max(0, min(view.room - for_recent, worth_writing(view), self._most(view)))

    def _masks(self, view: View) -> list[Shorten]:
        """Where recent tool results could keep only a stub, their values are better kept in the note."""
        if recent_sizes(view)[1] <= self.recent_share * view.room:
            return []
        places = ((item, index) for unit in view.recent for item in unit for index in item.outputs)
        return [edit for item, index in places if (edit := masked(view, item, index, 0, "its values are in the note"))]

    def note(self, view: View) -> list[Edit]:
        room = min(-view.excess, self._most(view))
        prose, report = model_summary(view, min(room, _MODEL_SUMMARY), lambda position: True)
        draft, reason = Draft(view, room, prose=prose), "the sentences and records that are worth most"
        if view.history.is_coding_run:
            return [*report, *draft.edits(reason, trail_values(view, draft.selection))]
        # With --stable, what bears on the question goes in a note of its own, behind the cached prefix. And once an
        # agent is at work on a question, its next step needs records more than earlier talk.
        searches = not view.settings.stable and (view.settings.query or view.newest == (view.question,))
        return [*report, *draft.best(reason, matches(view, room) if searches else None)]

    def _most(self, view: View) -> int:
        if self.note_tokens is not None:
            return self.note_tokens
        if view.settings.stable:  # with no recall in it, a larger note would only crowd out whole messages
            return max(_MODEL_SUMMARY, view.room // 2)
        return max(_ALWAYS_ALLOWED, view.room // 4)
