"""Stages that replace old messages with a note, and the room that such a note gets."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from ctxcli.core.markers import Note
from ctxcli.engine.backstop import least_size
from ctxcli.engine.edits import Drop, Edit, Report
from ctxcli.engine.items import Item, ItemKind, tokens_of
from ctxcli.engine.notes.entries import Entry
from ctxcli.engine.notes.layout import render
from ctxcli.engine.notes.search import Matches
from ctxcli.engine.notes.selection import holds_facts, quotations
from ctxcli.engine.notes.stored import read_note
from ctxcli.engine.notes.writing import Draft
from ctxcli.engine.settings import Summarizer, SummaryRequest
from ctxcli.engine.stage import CUT_EVERY_MESSAGES, CUT_EVERY_TOKENS, Stage, option, worth_a_cut
from ctxcli.engine.stages.window import before_last_turns
from ctxcli.engine.view import View

_SMALLEST_USEFUL = 100  # tokens: a heading and a few facts
_SMALLEST_FOR_TOOLS = 500
_WORTH_NOTING = 0.15
_STABLE_SHARE = 0.7

_PROSE_SHARE = 0.7  # of the note; the rest is for the heading and for sentences whose values the model loses
_SHORTEST_PROSE = 30  # tokens; below this a call is not worth making

_HOUR = 3600


def worth_writing(view: View) -> int:
    """The most that a note should take: more would remove whole messages only to quote them in pieces."""
    earlier = [item for item in view.notes if item.note in (Note.SUMMARY, Note.RECALL)]
    steps = view.dialogue if view.history.is_agent_run else ()
    printed = sum([sum(item.sizes[item.outputs.start :]) for item in steps]) / view.size
    if printed:  # most of what tools print is not worth noting
        return max(int(view.excess * (1 - printed * (1 - _WORTH_NOTING))) + tokens_of(earlier), _SMALLEST_FOR_TOOLS)
    return view.excess + tokens_of(earlier) + _SMALLEST_USEFUL


def recent_sizes(view: View) -> tuple[int, int]:
    """The recent messages' tokens: whole, and with the long ones shortened."""
    return sum(map(tokens_of, view.recent)), sum(least_size(view, unit) for unit in view.recent)


def reserve_behind_recent(view: View, wanted: int) -> int:
    """The recent messages come first wherever the budget can hold them all. After a stable cut they soon grow back,
    while a fact that the note loses is gone for good."""
    whole, least = recent_sizes(view)
    free = view.room // 3 if least > view.room else max(view.room - whole, min(view.room // 2, view.room - least))
    if view.settings.stable:
        free = max(free, int(_STABLE_SHARE * view.room))
    return max(0, min(wanted, worth_writing(view), free))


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


@dataclass(frozen=True)
class Tiered(Stage):
    """Goes by age, counted from the last message or --now: the newest stay verbatim, older ones are summarised, and
    the oldest are reduced to their facts. Without timestamps, it summarises what the budget removes.

    It breaks the prompt cache whenever a message passes from one tier to the next.
    """

    name = "tiered"
    verbatim_hours: float = option(1.0, "age under which messages stay as they are")
    summary_hours: float = option(24.0, "age under which messages are summarised")
    note_tokens: int = option(600, "the most that the note may take")

    def edits(self, view: View) -> list[Edit]:
        oldest_kept = _now(view) - self.verbatim_hours * _HOUR
        aged = [index for index, unit in enumerate(view.old) if _is_before(unit[-1], oldest_kept)]
        dropped = [item for unit in view.old[: aged[-1] + 1] for item in unit] if aged else []
        return [Drop(dropped, f"over {self.verbatim_hours:g} h old")]

    def reserve(self, view: View) -> int:
        return reserve_behind_recent(view, self.note_tokens)

    def note(self, view: View) -> list[Edit]:
        oldest_summarised = _now(view) - self.summary_hours * _HOUR
        aged = [position for position, item in view.removed.items() if _is_before(item, oldest_summarised)]
        last_aged = max(aged, default=None)
        room = min(self.note_tokens, -view.excess)
        return summarise(view, room, lambda position: last_aged is None or position > last_aged)


def _now(view: View) -> float:
    if view.settings.moment is not None:
        return view.settings.moment
    times = (item.head.log.timestamp for item in reversed(view.items))
    return next((time for time in times if time is not None), 0.0)


def _is_before(item: Item, time: float) -> bool:
    return item.head.log.timestamp is not None and item.head.log.timestamp < time
