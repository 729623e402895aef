"""Finds the messages that bear on the current question, and brings removed ones back in a note."""

from ctxcli.core.markers import Note
from ctxcli.engine.edits import Edit
from ctxcli.engine.notes.builder import NoteBuilder
from ctxcli.engine.notes.search import MOST_HITS, Matches
from ctxcli.engine.notes.terms import has_keyword
from ctxcli.engine.view import View

_VAGUE = 0.15  # the coverage below which a question gives a search too little to go on
_FEWEST_HITS, _TOKENS_PER_HIT = 24, 16  # a small note needs only a narrow search


def matches(view: View, hits: int = MOST_HITS) -> Matches:
    """Scores of what was said before the question. One that uses an intent's keyword is a search for all of them."""
    catalogue = view.history.catalogue(view.settings.anchors)
    before = len(catalogue.spoken)
    while view.question and before and catalogue.spoken[before - 1].position >= view.question.position:
        before -= 1
    asked = (words for words in view.settings.intents.values() if any(has_keyword(view.query, w) for w in words))
    query = " ".join([view.query, *(word for words in asked for word in words)])
    return catalogue.index.search(query, before, hits)


def recall_note(view: View, room: int) -> list[Edit]:
    if room <= 0:
        return []
    found = matches(view, min(MOST_HITS, max(_FEWEST_HITS, room // _TOKENS_PER_HIT)))
    if found.coverage < _VAGUE:
        return []
    builder = NoteBuilder(view, room, Note.RECALL, found)
    builder.add_matches()
    return builder.edits("earlier messages that bear on the question")
