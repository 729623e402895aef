from collections.abc import Sequence
from dataclasses import dataclass

from ctxcli.core.markers import CUT, HEADINGS, Note
from ctxcli.engine.backstop import LONG
from ctxcli.engine.edits import AddNote, Drop, Edit, Hold, Report
from ctxcli.engine.items import ItemKind
from ctxcli.engine.notes.layout import chinese_lead
from ctxcli.engine.notes.search import Document, Index
from ctxcli.engine.notes.terms import terms
from ctxcli.engine.pick import Candidate, pick
from ctxcli.engine.settings import Passage
from ctxcli.engine.stage import Stage, option
from ctxcli.engine.view import View

_NUMBER_TOKENS = 4  # for the number before a passage, and the break after it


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
        # What must stay is shortened only for lack of room, so the little that this frees is not for passages.
        staying = (message for item in view.items if item.position in view.protected for message in item.step.messages)
        if view.room < view.target // 4 and any(CUT in message.text for message in staying):
            return [no_room]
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
        ranked = [items[index] for index in _best_first(passages, view.query)]
        kept = [ranked[rank] for rank in _that_fit([item.tokens for item in ranked], self.room(view))]
        staying = set(kept)
        dropped = [item for item in ranked if item not in staying]
        return [Drop(dropped, "ranked too low for the documents' budget"), Hold(kept)]

    def _note(self, view: View, passages: tuple[Passage, ...]) -> AddNote | None:
        memo, allowance = view.memo, self.room(view)
        blocks = [f"{Note.DOCUMENTS.value} {HEADINGS[Note.DOCUMENTS][chinese_lead(view.query[:100]) > 0]}"]
        room = allowance - memo.note_tokens(Note.DOCUMENTS, blocks[0])
        bodies = [_body(passages[index]) for index in memo.once(_best_first, passages, view.query)]
        free = room - _NUMBER_TOKENS
        if memo.count(bodies[0]) > free >= LONG:  # part of the best passage beats all of a worse one
            bodies[0] = memo.shorten(bodies[0], free)
        chosen = _that_fit([memo.count(body) + _NUMBER_TOKENS for body in bodies], room)
        blocks += [f"[{number}] {bodies[rank]}" for number, rank in enumerate(chosen, 1)]
        while len(blocks) > 1 and memo.note_tokens(Note.DOCUMENTS, "\n\n".join(blocks)) > allowance:
            blocks.pop()
        if len(blocks) == 1:
            return None
        return AddNote(Note.DOCUMENTS, "\n\n".join(blocks), f"the best {len(blocks) - 1} of {len(passages)} passages")


def _that_fit(sizes: Sequence[int], room: int) -> list[int]:
    """Return the ranks of the passages that stay, given their tokens from the best down."""
    return pick([Candidate(rank, size, size / (rank + 1)) for rank, size in enumerate(sizes)], room)


def _body(passage: Passage) -> str:
    origin = " ".join(" · ".join(filter(None, (passage.source, passage.topic))).split())
    return f"{origin}\n{passage.text}" if origin else passage.text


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
