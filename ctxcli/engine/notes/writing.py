"""Writes the summary and recall notes, which quote what a request no longer shows."""

from typing import NamedTuple

from ctxcli.core.markers import Note
from ctxcli.engine.edits import AddNote, Edit
from ctxcli.engine.notes.entries import Entry
from ctxcli.engine.notes.layout import Line, heading, render
from ctxcli.engine.notes.search import MOST_HITS, Matches
from ctxcli.engine.notes.selection import Filter, Selection, Values, quotations
from ctxcli.engine.notes.terms import has_keyword, terms
from ctxcli.engine.view import View

_FEWEST_HITS, _TOKENS_PER_HIT = 24, 16  # a small note needs only a narrow search
_SMALL_NOTE, _WORTH_FILLING = 700, 0.05  # one of these is picked again if this share of its room is unused
_OVERPICK = 1.05  # costs are estimates, so a little more is picked, and the worst of it is then left out


def matches(view: View, room: int | None = None) -> Matches:
    """Search what was said before the question. One that uses an intent's keyword is a search for all of them."""
    catalogue = view.history.catalogue(view.settings.anchors)
    before = len(catalogue.messages)
    while view.question and before and catalogue.messages[before - 1].position >= view.question.position:
        before -= 1
    asked = (words for words in view.settings.intents.values() if any(has_keyword(view.query, w) for w in words))
    query = " ".join([view.query, *(word for words in asked for word in words)])
    hits = MOST_HITS if room is None else min(MOST_HITS, max(_FEWEST_HITS, room // _TOKENS_PER_HIT))
    return catalogue.index.search(query, before, hits)


def recall_note(view: View, room: int) -> list[Edit]:
    """Return a note of the best excerpts for this question that the request lacks."""
    if room <= 0:
        return []
    draft = Draft(view, room, Note.RECALL)
    return draft.best("earlier messages that bear on the question", matches(view, room))


class _Written(NamedTuple):
    text: str
    sources: tuple[int, ...]  # the positions of the items that it quotes
    estimate: int  # the summed cost of its excerpts
    spare: int  # tokens of the room


class Draft:
    """A note of at most `room` tokens for the view's request. `prose` is a model's summary, which stands first."""

    def __init__(self, view: View, room: int, note: Note = Note.SUMMARY, prose: str = "") -> None:
        self.view, self._room, self._note, self._prose = view, room, note, prose
        logged = view.history.items
        self._whole = {i.position for i in view.items if i.position >= 0 and i.step is logged[i.position].step}
        self._present = {item.position for item in view.items}
        self._shown_in_part = "\n".join([item.head.text for item in view.items if item.position not in self._whole])
        self.free = room - self._tokens(self._text([]))
        self.selection = Selection(view.history.catalogue(view.settings.anchors), self.free, self._is_shown)

    def best(self, reason: str, found: Matches | None = None, wanted: Filter | None = None) -> list[Edit]:
        """Return the note with the `wanted` excerpts that score highest. `found` is a search for the question."""
        return self.edits(reason, self.selection.values(found or Matches(), wanted))

    def edits(self, reason: str, values: Values) -> list[Edit]:
        """Return the note with the most valuable of these excerpts, or no edit if nothing fits."""
        covered = self._covered()
        note = self._fitted(self.selection.groups(values, int(_OVERPICK * self.free), covered))
        if note.spare > _WORTH_FILLING * self._room and self._room < _SMALL_NOTE:
            again = self._fitted(self.selection.groups(values, note.estimate + note.spare, covered))
            note = min(note, again, key=lambda written: written.spare)
        if note.spare < 0 or not (note.sources or self._prose):
            return []
        role = self.view.settings.summary_role if self._note is Note.SUMMARY else "user"
        return [AddNote(self._note, note.text, reason, role, note.sources)]

    def _fitted(self, groups: list[list[Entry]]) -> _Written:
        """Write as many of the first groups as fit."""
        while True:
            chosen = [entry for group in groups for entry in group]
            lines = quotations(chosen)
            text = self._text(list(lines.values()))
            spare = self._room - self._tokens(text)
            if spare >= 0 or not groups:
                sources = tuple(sorted({message.position for message in lines}))
                return _Written(text, sources, sum([entry.cost for entry in chosen]), spare)
            while groups and spare < 0:
                spare += sum([entry.cost for entry in groups.pop()])

    def _text(self, lines: list[Line]) -> str:
        language = self.view.history.language
        prose = [Line("summary", self._prose)] if self._prose else []
        return f"{heading(self._note, language, self.view.history.can_fetch)}\n{render([*prose, *lines], language)}"

    def _tokens(self, text: str) -> int:
        return self.view.memo.note_tokens(self._note, text)

    def _covered(self) -> set[str]:
        """The terms that the request has. An excerpt is worth no less for sharing the question's."""
        covered, by_position = set(terms(self._prose)), self.selection.catalogue.by_position
        for position in self._whole - {self.view.question.position if self.view.question else -1}:
            covered.update(*(entry.excerpt.terms for message in by_position[position] for entry in message.entries))
        return covered

    def _is_shown(self, entry: Entry) -> bool:
        excerpt, message = entry.excerpt, entry.message
        if message.position in self._whole:
            return True
        if self._prose and excerpt.values and not excerpt.anchored:
            return all(value.text in self._prose for value in excerpt.values)
        if message.is_tool:  # a masked result's call is still there
            return not entry.number and message.position in self._present
        return excerpt.text in self._shown_in_part
