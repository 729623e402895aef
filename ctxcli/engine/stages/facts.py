from dataclasses import dataclass

from ctxcli.engine.edits import Edit
from ctxcli.engine.notes.note_room import reserve_behind_recent
from ctxcli.engine.notes.selection import holds_facts
from ctxcli.engine.notes.writing import Draft
from ctxcli.engine.stage import Stage, option
from ctxcli.engine.view import View


@dataclass(frozen=True)
class Facts(Stage):
    """Keeps, in a note, the removed sentences and tool records that hold facts: identifiers, contacts, amounts, dates,
    paths, error codes and your own --anchor patterns.

    The note comes before the history, so it breaks the prompt cache whenever it is rewritten.
    """

    name = "facts"
    note_tokens: int = option(400, "the most that the note may take")

    def reserve(self, view: View) -> int:
        return reserve_behind_recent(view, self.note_tokens)

    def note(self, view: View) -> list[Edit]:
        draft = Draft(view, min(self.note_tokens, -view.excess))
        return draft.best("the facts of what was removed", wanted=holds_facts)
