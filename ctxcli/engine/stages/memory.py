from collections.abc import Sequence
from dataclasses import dataclass

from ctxcli.core.markers import Note
from ctxcli.core.transcript import Step
from ctxcli.engine.edits import Edit
from ctxcli.engine.memo import Memo
from ctxcli.engine.notes.memory import MEMORY_TOKENS, memory_note
from ctxcli.engine.settings import Settings
from ctxcli.engine.stage import Addition
from ctxcli.engine.view import View


@dataclass(frozen=True)
class UserMemory(Addition):
    """Puts what is remembered of the user before the history. It joins any strategy when --memory is given."""

    name = "memory"

    def add(self, view: View) -> list[Edit]:
        memory = view.settings.memory
        note = memory_note(view, memory, self.allowance(view)) if memory else None
        return [note] if note else []

    def allowance(self, prompt: View) -> int:
        given = prompt.settings
        if not given.memory:
            return 0
        chosen, room = given.memory_tokens, prompt.room
        return max(0, min(MEMORY_TOKENS, room // 4) if chosen is None else min(chosen, room // 2))

    def without_earlier(self, steps: Sequence[Step], given: Settings, memo: Memo) -> Sequence[Step]:
        return [item.step for item in memo.items(steps) if item.note is not Note.MEMORY] if given.memory else steps
