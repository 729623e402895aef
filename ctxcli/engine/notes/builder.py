"""Writes a note on what a request no longer shows."""

from ctxcli.core.markers import Note
from ctxcli.engine.edits import AddNote, Edit
from ctxcli.engine.notes.catalogue import Entry
from ctxcli.engine.notes.layout import Line, heading, render
from ctxcli.engine.notes.search import Matches
from ctxcli.engine.notes.selection import Selection
from ctxcli.engine.notes.terms import terms
from ctxcli.engine.view import View


class NoteBuilder(Selection):
    """A selection from all that was logged, for a note of at most `room` tokens in the view's request."""

    def __init__(self, view: View, room: int, note: Note = Note.SUMMARY, found: Matches | None = None) -> None:
        self._view, self._limit, self._note = view, room, note
        self._heading = heading(note, view.history.language)
        logged = view.history.items
        shown = {item.position for item in view.items if item.position >= 0 and item.step is logged[item.position].step}
        free = room - view.memo.note_tokens(note, self._heading)
        super().__init__(view.history.catalogue(view.settings.anchors), free, found, shown)
        self._shown_in_part = "\n".join([item.head.text for item in view.items if item.position not in shown])
        self._present = {item.position for item in view.items}
        self.prose = ""

    def add_prose(self, text: str) -> None:
        """A model's summary, which stands first. A sentence whose values it repeats is then not quoted."""
        self.prose = text
        self._covered.update(terms(text))
        self.free -= self._view.memo.count(render([Line("summary", text)], "en")) + 1

    def text(self) -> str | None:
        """The note, or None if nothing fits."""
        prose = [Line("summary", self.prose)] if self.prose else []
        if self._note is Note.SUMMARY and (chosen := self.lines()):  # the estimates leave a little room unused
            self.free = self._limit - self._view.memo.note_tokens(self._note, self._written([*prose, *chosen]))
            self.fill()
        while lines := [*prose, *self.lines()]:
            text = self._written(lines)
            if (excess := self._view.memo.note_tokens(self._note, text) - self._limit) <= 0:
                return text
            if lines == prose:
                break
            self.give_back(excess)
        return None

    def edits(self, reason: str) -> list[Edit]:
        text = self.text()
        role = self._view.settings.summary_role if self._note is Note.SUMMARY else "user"
        return [AddNote(self._note, text, reason, role)] if text else []

    def _written(self, lines: list[Line]) -> str:
        return f"{self._heading}\n{render(lines, self._view.history.language)}"

    def _lacks(self, entry: Entry) -> bool:
        excerpt = entry.excerpt
        if not super()._lacks(entry):
            return False
        if self.prose and excerpt.values and not excerpt.anchored:
            return not all(value.text in self.prose for value in excerpt.values)
        if entry.message.is_tool:  # a masked result's call is still there
            return bool(entry.number) or entry.message.position not in self._present
        return excerpt.text not in self._shown_in_part
