"""Work on one conversation that every strategy and every turn can share."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

from ctxcli.core.markers import Note
from ctxcli.core.transcript import LogFields, Message, Role, Step
from ctxcli.engine.items import Item, classify, is_answered_v1_summary, recognised_note
from ctxcli.engine.shorten import shorten
from ctxcli.tokens.meter import Meter

T = TypeVar("T")


class Memo:
    """Remembers results of pure functions, so that each text is tokenized and analysed once."""

    def __init__(self, meter: Meter) -> None:
        self.meter = meter
        self._results: dict[Hashable, Any] = {}

    def once(self, function: Callable[..., T], *arguments: Hashable) -> T:
        key = (function, *arguments)
        try:
            result: T = self._results[key]
        except KeyError:
            result = self._results[key] = function(*arguments)
        return result

    def count(self, text: str) -> int:
        return self.meter.texts([text])[0]

    def shorten(self, text: str, max_tokens: int, ref: str = "") -> str:
        return self.once(shorten, text, max_tokens, self.count, ref)

    def items(self, steps: Sequence[Step], known: Sequence[Item] = ()) -> list[Item]:
        """The items of a conversation's steps. `known` holds those of the first steps."""
        made = list(known)
        previous = steps[len(made) - 1] if made else None
        rest = steps[len(made) :]
        for position, (step, sizes) in enumerate(zip(rest, self.meter.steps(rest), strict=True), len(made)):
            head = step.messages[0]
            marked = head.log.type or (head.texts and head.texts[0].startswith("[ctx "))
            note = recognised_note(step, made, steps[position + 1 : position + 3]) if marked else None
            may_be_typed = note is Note.SUMMARY and is_answered_v1_summary(step, steps[position + 1 : position + 3])
            made.append(self.once(classify, step, previous, position, sizes, note, may_be_typed))
            previous = step
        return made

    def overhead(self, first: Item | None) -> int:
        """The tokens of tool definitions and fixed framing, in a request that starts with this item."""
        return self.once(self._overhead, first.step) if first else self.meter.request([])

    def _overhead(self, first: Step) -> int:
        meter = self.meter
        return meter.request([first]) - sum(meter.steps([first])[0]) - meter.current_turn_extra(first)

    def note_step(self, note: Note, text: str, role: Role) -> Step:
        return self.once(_note_step, note, text, role)

    def note_tokens(self, note: Note, text: str) -> int:
        """What the note adds to a request, framing included."""
        return self.meter.steps([self.note_step(note, text, "user")])[0][0]


def _note_step(note: Note, text: str, role: Role) -> Step:
    return Step((Message(role, (text,), log=LogFields(type="summary" if note is Note.SUMMARY else None)),))
