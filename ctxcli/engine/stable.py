"""Trimming that keeps the prompt cache warm: cut deep and seldom, and only append in between.

Each cut depends on nothing but the log before it, so the same log always gives the same cuts. Where a cut chooses from
the whole history, the place of the next depends only on its planned size, so that only the last one is worked out.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

from ctxcli.engine.additions import allowance, prompt_of, reminder_tokens
from ctxcli.engine.apply import apply
from ctxcli.engine.cut_sizes import CutSizes
from ctxcli.engine.edits import ChangeLog
from ctxcli.engine.history import History
from ctxcli.engine.items import Item, tokens_of
from ctxcli.engine.notes.writing import recall_note
from ctxcli.engine.pipeline import prepared, run_stages
from ctxcli.engine.settings import Settings
from ctxcli.engine.stage import Stage, running
from ctxcli.engine.view import View, view_of
from ctxcli.pricing import Model

_RECALL_SHARE, _MOST_FOR_RECALL = 0.4, 1500  # it is sent uncached at every turn
_MOST_FOR_OPEN_CALLS = 0.15  # of the budget, as some never get a result
_LEAST_TO_REMOVE = 0.25  # of what stays, for a cut that the budget does not force


@dataclass(eq=False)
class Cut:
    position: int  # the length of the history when it was made
    make: Callable[[ChangeLog], tuple[Item, ...]]
    builds_on: "Cut | None" = None  # the cut whose result it was made of, unless that was the whole history
    planned: int | None = None  # the most tokens that it leaves, if that is known without making it

    @cached_property
    def result(self) -> tuple[tuple[Item, ...], ChangeLog]:
        changelog = ChangeLog()
        return self.make(changelog), changelog

    def size(self, history: History) -> int:
        if self.planned is None:
            self.planned = history.overhead + tokens_of(self.result[0])
        return self.planned


class Decision(NamedTuple):
    """The state of the cuts at one request."""

    position: int = 0
    cut: Cut | None = None
    limit_at_first_cut: int | None = None
    wasted: float = 0  # the price of reading, since the cut, what another cut would have removed


class StableCuts:
    """Decides, for one request after another, whether to cut. It holds no state of the conversation."""

    def __init__(self, model: Model, settings: Settings, budget_at: Callable[[History], int]) -> None:
        self._given, self._budget_at = settings, budget_at
        # What differs from request to request must not shape the prefix.
        self._settings = replace(settings, query=None, instruction=None, passages=None, memory=None)
        self._pipeline, self._sizes = settings.pipeline, CutSizes(model, self._settings)
        self._recaller = next((stage for stage in self._pipeline.stages if stage.recalls), None)
        self._repeats_reminder = model.binds_thinking
        self._limits: dict[tuple[int, Item], tuple[View, int]] = {}

    def suits(self, settings: Settings) -> bool:
        """Whether other settings would have led to the same cuts."""
        given = self._given
        if (settings.max_tokens, settings.pins) != (given.max_tokens, given.pins):
            return False
        return settings is given or all(_limit(prompt, settings) == limit for prompt, limit in self._limits.values())

    def decide(self, last: Decision, history: History) -> Decision:
        """A request is made of this history: cut if it is over the budget, if that pays, or if a stage asks for it."""
        position, history = history.length, history.without_closing_system()
        limit = self._limit(history)
        _, cut, exceeded, wasted = last
        is_auto = self._settings.max_tokens == "auto"
        if limit < 1:
            return Decision(position, cut, exceeded, wasted)
        # Reasoning stops counting after its turn, so a history that was cut can come to fit again.
        if exceeded and not (is_auto or self._pipeline.limits) and self._size(None, history) <= min(exceeded, limit):
            return Decision(position)
        size, high = self._size(cut, history), limit - self._recall_room(history)
        is_due = size > (high if exceeded else limit) or _lacks_pointed_result(cut, history)
        if not is_due and (is_auto or (exceeded and history.is_agent_run)):
            wasted, is_due = self._pays(history, size, high, wasted, is_first=not exceeded)
        if is_due:
            return Decision(position, self._cut_to_low_mark(cut, history, high), exceeded or limit)
        if self._pipeline.limits:
            view = self._view(cut, history, high if exceeded else limit)
            ready = self._prepared(view, ChangeLog())
            if stages := [stage for stage in self._pipeline.limits if _is_due(stage, ready)]:
                made = Cut(history.length, partial(self._run, lambda: view, stages), cut)
                made.size(history)
                return Decision(position, made, exceeded)
        return Decision(position, cut, exceeded, wasted)

    def _pays(self, history: History, size: int, high: int, wasted: float, is_first: bool) -> tuple[float, bool]:
        """The waste so far, and whether it has reached the price of a cut.

        To wait that long loses at most the price of one cut, however soon the conversation ends.
        """
        is_free = self._sizes.has_expired(history)
        if not (is_free or self._settings.max_tokens == "auto"):
            return wasted, False
        (read, write), left = self._sizes.prices(history), self._sizes.planned(history, high)
        rewritten = left - history.overhead - history.totals.fixed
        saving = read * (size - left) - (self._recall_room(history) if is_first else 0)
        wasted += max(0.0, saving)
        is_worthwhile = saving > 0 and size - left >= _LEAST_TO_REMOVE * rewritten
        return wasted, is_worthwhile and (is_free or wasted >= (write - read) * rewritten)

    def _cut_to_low_mark(self, last: Cut | None, history: History, high: int) -> Cut:
        stages, writer = self._pipeline.stages, self._pipeline.writer
        # A model would be paid to summarise everything again.
        is_afresh = bool(writer and not self._settings.summarizer)
        is_afresh = is_afresh or any(stage.cuts_afresh(self._prompt(history)[0]) for stage in stages)
        source = None if is_afresh else last
        held = self._held_beyond_plan(source, history, high)
        target, planned = min(high, self._sizes.target(history, high) + held), self._sizes.planned(history, high) + held
        view = partial(self._view, source, history, target, high)
        cut = Cut(history.length, partial(self._run, view, stages), source)
        # The plan knows nothing of linked items. And an agent's cut often leaves far less than planned, which on a
        # tight budget decides whether the next step still fits.
        is_tight = history.is_agent_run and planned + 2 * history.growth > high
        if is_afresh and not (history.totals.has_links or is_tight):
            cut.planned = planned
        cut.size(history)
        return cut

    def _held_beyond_plan(self, source: Cut | None, history: History, high: int) -> int:
        """The tokens that users' own stages would hold in a request of `high` tokens."""
        preparers = (stage for stage in self._pipeline.preparers if type(stage).prepare is not Stage.prepare)
        if not (stages := [stage for stage in preparers if not stage.plans_its_holds]):
            return 0
        view = prepared(self._view(source, history, high), stages, ChangeLog())
        return tokens_of([item for item in view.items if item.position in view.held])

    def _run(self, view: Callable[[], View], stages: Sequence[Stage], changelog: ChangeLog) -> tuple[Item, ...]:
        return run_stages(self._prepared(view(), changelog), stages, self._pipeline.writer, changelog).items

    def _prepared(self, view: View, changelog: ChangeLog) -> View:
        view = prepared(view, self._pipeline.preparers, changelog)
        return replace(view, held=view.held | waiting) if (waiting := _awaiting_results(view)) else view

    def _view(self, cut: Cut | None, history: History, target: int, budget: int = 0) -> View:
        items = (*cut.result[0], *history.logged[cut.position : history.length]) if cut else history.items
        return replace(view_of(items, target, self._settings, history), budget=budget)

    def _size(self, cut: Cut | None, history: History) -> int:
        start = cut.position if cut else 0
        size = (cut.size(history) if cut else history.overhead) + history.tokens_from(start)
        if self._repeats_reminder and self._settings.pins and history.is_agent_run:
            thoughts = history.totals.thoughts - history.running[start].thoughts
            size += thoughts * reminder_tokens(self._settings, history.memo)
        return size

    def request(self, decision: Decision, history: History, settings: Settings, changelog: ChangeLog) -> View:
        """What the cuts leave of the history, with a note of what bears on the question."""
        view = replace(self._view(decision.cut, history, self._limit(history)), settings=settings)
        if view.excess > 0:
            return prepared(view, self._pipeline.preparers, changelog)
        if self._recaller and decision.limit_at_first_cut and (room := self._recall_room(history)):
            return apply(view, self._recaller.name, recall_note(view, min(room, -view.excess)), changelog)
        return view

    def repeated_from(self, decision: Decision, history: History) -> int:
        """The first position whose thinking is valid: the requests since then, with their reminders, are sent again."""
        start, first_action = decision.cut.position if decision.cut else 0, history.totals.first_action
        if first_action is None:
            is_passing = self._settings.pins or (self._recaller and decision.limit_at_first_cut)
            return history.length if is_passing else start
        if self._recaller and decision.limit_at_first_cut:
            return max(start, first_action + 1)
        return max(start, first_action) if self._settings.pins else start

    def _recall_room(self, history: History) -> int:
        """On agents, retrieval does worse than keeping the newest steps, and it costs a cache miss on each."""
        if not self._recaller or history.is_agent_run:
            return 0
        prompt, limit = self._prompt(history)
        return max(0, min(_MOST_FOR_RECALL, int(_RECALL_SHARE * (limit - prompt.size))))

    def _limit(self, history: History) -> int:
        return self._prompt(history)[1]

    def _prompt(self, history: History) -> tuple[View, int]:
        """The system prompt alone, and this request's budget less the allowance for additions."""
        key = self._budget_at(history), history.logged[0]
        if key not in self._limits:
            prompt = prompt_of(View((), key[0], self._settings, history))
            self._limits[key] = prompt, _limit(prompt, self._given)
        return self._limits[key]


def _limit(prompt: View, settings: Settings) -> int:
    return prompt.target - allowance(replace(prompt, settings=settings))


def _lacks_pointed_result(cut: Cut | None, history: History) -> bool:
    """Whether the newest result only points at one that the cut removed. Reading again would give the same answer."""
    if not cut or cut.builds_on or not history.is_coding_run:
        return False
    earlier = [item for item in history.pointed_at if item.position < cut.position]
    return bool(earlier) and not {item.step for item in earlier} <= {item.step for item in cut.result[0]}


def _is_due(stage: Stage, view: View) -> bool:
    with running(stage):
        return stage.due(view)


def _awaiting_results(view: View) -> set[int]:
    """The positions of calls whose result is still to come. Bringing one back for it would change the prefix."""
    waiting: dict[str | None, Item] = {}
    for item in view.items:
        for message in item.step.messages:
            waiting.update((call.id, item) for call in message.calls if call.open)
            if message.ties.interim:
                waiting[message.call_id] = item
            elif message.role == "tool":
                waiting.pop(message.call_id, None)
    held, room = set(), _MOST_FOR_OPEN_CALLS * (view.budget or view.target)
    for item in dict.fromkeys(reversed(waiting.values())):
        if item.tokens <= room:
            held.add(item.position)
            room -= item.tokens
    return held
