"""The engine: a session is given a conversation's steps, and returns those of the request to send.

`ctx trim`, `ctxcli.Trimmer`, replay and the proxy all drive it. It alone knows what is new since the last turn, and it
returns what a new session would. The one exception is thinking that it knows to have been made on another request.
"""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from ctxcli.core.prefixes import shared_prefix
from ctxcli.core.transcript import Step, Transcript
from ctxcli.engine.additions import with_additions, without_earlier_additions
from ctxcli.engine.budget import RECENT_BILLS, Budget
from ctxcli.engine.edits import Change, ChangeLog, TrimmedSteps
from ctxcli.engine.history import History
from ctxcli.engine.items import Item
from ctxcli.engine.memo import Memo
from ctxcli.engine.ordering import in_order
from ctxcli.engine.pipeline import prepared, run_stages
from ctxcli.engine.promises import LAST_RESORT, QUESTION_SHORTENED, change_for, keep_promises
from ctxcli.engine.settings import Settings
from ctxcli.engine.stable import Cut, Decision, StableCuts
from ctxcli.engine.thinking import SentRequests, has_foreign_thinking, with_valid_thinking
from ctxcli.engine.view import View, view_of
from ctxcli.formats.finding import Request
from ctxcli.formats.rules import repaired, request_of
from ctxcli.pricing import Model


class Session:
    """Trims one conversation, for one thread at a time. Sessions that share a memo analyse each text once."""

    def __init__(
        self, transcript: Transcript, model: Model, memo: Memo, settings: Settings, sent: SentRequests | None = None
    ) -> None:
        """The transcript gives the format, tools and limits. The steps are given to `trim`."""
        envelope = transcript.envelope
        self._model, self._memo, self._settings = model, memo, settings
        self._request = replace(request_of(transcript, model, settings.alternate), once=memo.once)
        self._budget = Budget(transcript, model, memo.meter)
        self._binds_thinking = model.binds_thinking and not envelope.drops_stale_thinking
        self._steps: list[Step] = []
        self._history = History(memo, envelope, settings.tools)
        self._cuts: StableCuts | None = None
        self._decisions = [Decision()]  # one for each request so far
        self._reported: Cut | None = None
        self._sent = sent or SentRequests()

    def trim(self, steps: Sequence[Step], settings: Settings | None = None, only_new: bool = False) -> TrimmedSteps:
        """The request for these steps, which are the whole conversation so far. Steps are compared by identity.

        `settings` replaces the session's from now on, and may differ in the budget, the query and the additions.
        With `only_new`, the change log leaves out the stable cuts that an earlier result has reported.
        """
        settings = self._settings = settings or self._settings
        logged = replace(self._request, transcript=replace(self._request.transcript, steps=tuple(steps)))
        mended = ChangeLog()
        history = self._follow(self._mended(logged, mended))
        budget = self._budget.checked(settings, history.bills(RECENT_BILLS))
        self._binds_thinking = self._binds_thinking or settings.drop_thinking  # the model may go by an unknown name
        answered = self._sent.before_replies(history) if self._binds_thinking else {}
        valid_from = next((sent.valid_from for sent in reversed(answered.values())), 0)
        no_thinking = history.without_closing_system().length
        if settings.drop_thinking or any(change.action == "moved" for change in mended.changes):
            valid_from = no_thinking
        trim = partial(self._trim_to, budget, settings, logged, only_new)
        result, question = trim(valid_from), history.totals.question
        if settings.whole_question and question and question.is_users and _leaves_no_room(question, result):
            most = self._budget.window_allows(settings, history.bills(RECENT_BILLS))
            larger = max(budget, min(most, budget + question.tokens))
            trim = partial(self._trim_to, larger, replace(settings, max_tokens=larger), logged, only_new)
            result = trim(valid_from)
        if answered and has_foreign_thinking(result.steps, answered, self._memo):
            result = trim(valid_from := no_thinking)
        if result.fits and result.tokens > budget:
            result.changelog.warnings.append(f"sent over the budget of {budget:,}, to keep the question whole")
        if self._binds_thinking:
            self._sent.record(history, result.steps, valid_from)
        self._reported = self._decisions[-1].cut
        mended.include(result.changelog)
        return replace(result, changelog=mended)

    def sent_before(self, steps: Sequence[Step], index: int) -> Sequence[Step]:
        """The steps before the reply at this index, without any tool result that came in only after it."""
        line, before = steps[index].head.line, list(steps[:index])
        for at in [at for at, step in enumerate(before) if step.late]:
            if (count := sum(m.line <= line for m in before[at].messages)) < len(before[at].messages):
                before[at] = self._memo.once(_first_messages, before[at], count)
        return before

    def _mended(self, logged: Request, changelog: ChangeLog) -> list[Step]:
        """The log's steps in order, repaired, and without what an earlier run added."""
        transcript, settings, meter = logged.transcript, self._settings, self._memo.meter
        steps: Sequence[Step] = transcript.steps
        if settings.pipeline.orders:
            # An application's log gives the order itself, and its timestamps can disagree with it.
            steps = in_order(steps, transcript.shape != "request", meter, changelog)
        request, repairs = repaired(replace(logged, steps=steps), "log")
        for repair in repairs:
            changelog.changes.append(change_for(repair, meter))
            line, unit = repair.step.head.line, "line" if transcript.path else "message"
            changelog.warnings.append(f"{repair.reason} ({unit} {line})" if line else repair.reason)
        steps = without_earlier_additions(request.steps, settings, self._memo)
        kept = {step.head.as_read for step in steps} if len(steps) < len(request.steps) else None
        if kept and (gone := [step for step in request.steps if step.head.as_read not in kept]):
            saved, reason = sum(map(sum, meter.steps(gone))), "added by an earlier run, and now added afresh"
            changelog.changes.append(Change("repair", "dropped", [step.head for step in gone], saved, reason))
        return list(steps)

    def _follow(self, steps: list[Step]) -> History:
        """Brings the history up to these steps, and forgets the cuts that were made of any others."""
        old = self._history
        # The last two items are always made again, since what follows a message shows whether it is a note.
        items = tuple(self._memo.items(steps, old.items[: max(0, shared_prefix(self._steps, steps) - 2)]))
        shared = shared_prefix(old.items, items)
        self._steps, self._history = steps, old.before(shared).continued(items[shared:])
        # The log shows a request only by its reply, so a new session would make no cut where there is none.
        last = shared if shared == len(items) or items[shared].is_reply else shared - 1
        del self._decisions[max(1, bisect_right(self._decisions, last, key=lambda decision: decision.position)) :]
        return self._history

    def _trim_to(
        self, budget: int, settings: Settings, logged: Request, only_new: bool, valid_from: int
    ) -> TrimmedSteps:
        """`valid_from` is the position of the first reply that may keep its thinking."""
        history, changelog = self._history, ChangeLog()
        prefix: Sequence[Item] = history.items
        if settings.instruction or settings.passages or (settings.adds and not settings.stable):
            valid_from = history.length

        def valid_thinking(view: View, changelog: ChangeLog) -> View:
            return with_valid_thinking(view, prefix, valid_from, changelog) if self._binds_thinking else view

        if settings.stable and history.length:
            view, repeated_from = self._stable_view(settings, only_new, changelog)
            view = with_additions(replace(view, target=budget), changelog)
            prefix, valid_from = view.items, max(valid_from, repeated_from)
        else:
            view = view_of(history.items, budget, settings, history)
            view = _cut_for_this_request(valid_thinking(view, changelog) if settings.adds else view, changelog)
            view = with_additions(replace(view, target=budget), changelog)
        return keep_promises(view, logged, valid_thinking, changelog)

    def _stable_view(self, settings: Settings, only_new: bool, changelog: ChangeLog) -> tuple[View, int]:
        """What the stable cuts leave, and the position from which replies were made on that prefix."""
        history, decisions = self._history, self._decisions
        if self._cuts is None or not self._cuts.suits(settings):
            self._cuts = StableCuts(self._model, settings, partial(self._budget_at, settings))
            del decisions[1:]
        for position in range(decisions[-1].position + 1, history.length + 1):
            if position == history.length or history.logged[position].is_reply:
                decisions.append(self._cuts.decide(decisions[-1], history.before(position)))
        cut, in_force = decisions[-1].cut, []
        while cut and not (only_new and cut is self._reported):
            in_force.append(cut)
            cut = cut.builds_on
        for cut in reversed(in_force):
            changelog.include(cut.result[1])
        view = self._cuts.request(decisions[-1], history, settings, changelog)
        return view, self._cuts.repeated_from(decisions[-1], history)

    def _budget_at(self, settings: Settings, history: History) -> int:
        return self._budget.tokens(
            settings, [] if isinstance(settings.max_tokens, int) else history.bills(RECENT_BILLS)
        )


def _cut_for_this_request(view: View, changelog: ChangeLog) -> View:
    pipeline = view.settings.pipeline
    if view.settings.adds:
        if view.excess <= 0 and not pipeline.limits and with_additions(view, ChangeLog()).excess <= 0:
            return view  # memory adds less to a request that still shows everything
        least = replace(view, items=tuple(item for item in view.items if item.position in view.protected))
        view = replace(view, target=view.target - (with_additions(least, ChangeLog()).size - least.size))
    if stages := pipeline.stages if view.excess > 0 else pipeline.limits:
        return run_stages(prepared(view, pipeline.preparers, changelog), stages, pipeline.writer, changelog)
    return view


def _leaves_no_room(question: Item, result: TrimmedSteps) -> bool:
    """Whether the question had to be shortened, or takes so much of the budget that the newest results had to be."""
    if not result.fits or QUESTION_SHORTENED in result.changelog.warnings:
        return True
    return 2 * question.tokens > result.budget and any(c.stage == LAST_RESORT for c in result.changelog.changes)


def _first_messages(step: Step, count: int) -> Step:
    return Step(step.messages[:count], late=True)
