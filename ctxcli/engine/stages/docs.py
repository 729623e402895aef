from collections.abc import Sequence
from dataclasses import dataclass

from ctxcli.core.markers import HEADINGS, Note
from ctxcli.engine.backstop import LONG
from ctxcli.engine.edits import AddNote, Drop, Edit, Hold, Report
from ctxcli.engine.items import ItemKind
from ctxcli.engine.notes.language import chinese_lead
from ctxcli.engine.notes.search import Document, Index
from ctxcli.engine.notes.terms import terms
from ctxcli.engine.settings import Passage
from ctxcli.engine.stage import Stage, option
from ctxcli.engine.view import View


@dataclass(frozen=True)
class Docs(Stage):
    """Gives retrieved passages (--docs, or messages of type `retrieved`) a budget of their own. The lowest `score` goes
    first, and unscored ones are ranked against the question. It joins any strategy when there are passages.

    Passages from --docs go just before the question, behind the cached prefix.
    """

    name = "docs"
    plans_its_holds = True
    share: float = option(0.3, "share of the budget for passages", most=1)
    max_tokens: int | None = option(None, "tokens for passages, instead of a share")

    def passages(self, view: View) -> list[Edit]:
        """The note that holds the best of the passages from --docs."""
        if not (passages := view.settings.passages):
            return []
        no_room = Report("no passage fits the documents' budget; raise --docs-tokens or --max-tokens")
        return [self._note(view, passages) or no_room]

    def room(self, view: View) -> int:
        if self.max_tokens is not None:
            return max(0, min(self.max_tokens, view.room))
        return max(0, min(int(self.share * view.target), int(max(self.share, 0.5) * view.room)))

    def prepare(self, view: View) -> list[Edit]:
        """Retrieved messages keep to their budget, and the history cannot crowd out those within it."""
        retrieved = ItemKind.RETRIEVED
        items = [item for item in reversed(view.items) if item.kind is retrieved and not item.fixed]
        if not items or view.excess <= 0:
            return []
        passages = tuple(Passage(item.head.text, item.head.log.score) for item in items)
        room, kept, dropped = self.room(view), [], []
        for item in (items[index] for index in _best_first(passages, view.query)):
            if item.tokens <= room:
                room -= item.tokens
                kept.append(item)
            else:
                dropped.append(item)
        return [Drop(dropped, "ranked too low for the documents' budget"), Hold(kept)]

    def _note(self, view: View, passages: tuple[Passage, ...]) -> AddNote | None:
        memo, allowance = view.memo, self.room(view)
        blocks = [f"{Note.DOCUMENTS.value} {HEADINGS[Note.DOCUMENTS][chinese_lead(view.query[:100]) > 0]}"]
        room = allowance - memo.note_tokens(Note.DOCUMENTS, blocks[0])
        for index in memo.once(_best_first, passages, view.query):
            block = _block(len(blocks), passages[index])
            size = memo.count(block) + 1
            if size > room >= LONG and len(blocks) == 1:  # part of the best passage beats all of a worse one
                block, size = memo.shorten(block, room - 1), room
            if size <= room:
                blocks.append(block)
                room -= size
        while len(blocks) > 1 and memo.note_tokens(Note.DOCUMENTS, "\n\n".join(blocks)) > allowance:
            blocks.pop()
        if len(blocks) == 1:
            return None
        return AddNote(Note.DOCUMENTS, "\n\n".join(blocks), f"the best {len(blocks) - 1} of {len(passages)} passages")


def _block(number: int, passage: Passage) -> str:
    origin = " ".join(" · ".join(filter(None, (passage.source, passage.topic))).split())
    return f"[{number}] {origin}\n{passage.text}" if origin else f"[{number}] {passage.text}"


def _best_first(passages: Sequence[Passage], query: str) -> list[int]:
    """Unscored passages take their place among scored ones by how well they match, scaled to the best score."""
    index = Index()
    for passage in passages:
        index.add(Document(tuple(terms(f"{passage.topic or ''} {passage.text}"))))
    matches = index.search(query).own
    best_match = max(matches.values(), default=1.0)
    best_score = max((abs(passage.score) for passage in passages if passage.score), default=1.0)

    def rank(number: int) -> tuple[float, float]:
        match, score = matches.get(number, 0.0) / best_match, passages[number].score
        return (-match if score is None else -score / best_score, -match)

    return sorted(range(len(passages)), key=rank)
