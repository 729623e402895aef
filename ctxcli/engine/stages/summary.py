from collections.abc import Callable
from dataclasses import dataclass, replace

from ctxcli.core.markers import Note
from ctxcli.engine.edits import Drop, Edit, Report
from ctxcli.engine.items import Item, ItemKind
from ctxcli.engine.notes.entries import Entry
from ctxcli.engine.notes.layout import render
from ctxcli.engine.notes.note_room import reserve_behind_recent
from ctxcli.engine.notes.search import Matches
from ctxcli.engine.notes.selection import holds_facts, quotations
from ctxcli.engine.notes.stored import read_note
from ctxcli.engine.notes.writing import Draft
from ctxcli.engine.services import Summarizer, SummaryRequest
from ctxcli.engine.stage import CUT_EVERY_MESSAGES, CUT_EVERY_TOKENS, Stage, option, worth_a_cut
from ctxcli.engine.stages.window import before_last_turns
from ctxcli.engine.view import View

_PROSE_SHARE = 0.7  # of the note; the rest is for the heading and for sentences whose values the model loses
_SHORTEST_PROSE = 30  # tokens; below this a call is not worth making


@dataclass(frozen=True)
class Summary(Stage):
    """Keeps the last turns verbatim, and folds the rest, with its facts and any earlier summary, into one note of
    bounded size. It quotes offline by default; with --summarizer, a model writes it.

    The note comes before the history, so it breaks the prompt cache whenever it is rewritten.
    """

    name = "summary"
    keep_turns: int = option(6, "answered turns to keep verbatim")
    note_tokens: int = option(600, "the most that the summary may take")
    every_messages: int = option(CUT_EVERY_MESSAGES, "with --stable and no budget, new messages that cause a cut", 1)
    every_tokens: int = option(CUT_EVERY_TOKENS, "with --stable and no budget, new tokens that cause a cut", 1)
    after_turns: int = option(4, "with --stable and no budget, turns before the first cut")

    def edits(self, view: View) -> list[Edit]:
        return [Drop(before_last_turns(view, self.keep_turns), f"before the last {self.keep_turns} turns")]

    def due(self, view: View) -> bool:
        answered = sum(item.kind is ItemKind.ASSISTANT for item in view.dialogue)
        return answered >= self.after_turns and worth_a_cut(self.edits(view), self.every_messages, self.every_tokens)

    def reserve(self, view: View) -> int:
        return reserve_behind_recent(view, self.note_tokens)

    def note(self, view: View) -> list[Edit]:
        return summarise(view, min(self.note_tokens, -view.excess))


def summarise(view: View, room: int, in_prose: Callable[[int], bool] = lambda position: True) -> list[Edit]:
    """`in_prose` says, by position, which removed messages are summarised rather than reduced to their facts."""
    prose, report = model_summary(view, room, in_prose)

    def wanted(entry: Entry) -> bool:
        return holds_facts(entry) or (not prose and in_prose(entry.message.position))

    return [*report, *Draft(view, room, prose=prose).best("a summary of what was removed", wanted=wanted)]


def model_summary(view: View, room: int, covers: Callable[[int], bool]) -> tuple[str, list[Edit]]:
    """Return the summary model's text, or "" if there is no model or it does badly, and the report of its calls."""
    summarizer, length = view.settings.summarizer, int(room * _PROSE_SHARE)
    if summarizer is None or length < _SHORTEST_PROSE:
        return "", []
    selection = Draft(view, room - length).selection
    values = selection.values(Matches(), lambda entry: entry.message.is_users and holds_facts(entry))
    lines = quotations(filter(holds_facts, selection.choose(values, selection.room))).values()
    must_keep = tuple(render([replace(line, day="")], view.history.language) for line in lines)
    prose, report = _ask(summarizer, view, length, must_keep, covers)
    return view.memo.shorten(prose.strip(), length), report


def _ask(
    summarizer: Summarizer, view: View, length: int, anchors: tuple[str, ...], covers: Callable[[int], bool]
) -> tuple[str, list[Edit]]:
    removed = sorted(view.removed.values(), key=lambda item: item.position)
    earlier = [line for item in removed if item.note is Note.SUMMARY for line in read_note(item.head.text)]
    previous = render(earlier, "en").removeprefix("summary: ")
    messages = tuple(line for item in removed if not item.note and covers(item.position) for line in _lines(item))
    if not messages:
        return "", []
    written = summarizer.summarize(SummaryRequest(previous, messages, length, view.history.language, anchors))
    return written.text or "", [Report(written.warning, written.calls)]


def _lines(item: Item) -> list[tuple[str, str]]:
    if item.kind is ItemKind.RETRIEVED:
        return []
    calls = [f"{call.name}({call.arguments})" for call in item.head.calls]
    role = "tool" if item.kind is ItemKind.OBSERVATION else item.head.role
    said = "\n".join(filter(None, [item.head.text, *calls]))
    return [(role, said), *(("tool", result.text) for result in item.step.results)]
