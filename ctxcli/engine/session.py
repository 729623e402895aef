"""The engine: a session is given a conversation's steps, and returns those of the request to send.

`ctx trim`, `ctxcli.Trimmer`, replay and the proxy all drive it. Given the conversation again with more steps, it works
only on the new ones, and returns what a new session would.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ctxcli.core.prefixes import shared_prefix
from ctxcli.core.transcript import Step, Transcript, is_turn
from ctxcli.engine.apply import apply
from ctxcli.engine.budget import Budget
from ctxcli.engine.changes import ChangeLog, TrimmedSteps
from ctxcli.engine.history import History
from ctxcli.engine.items import Item, ItemKind
from ctxcli.engine.memo import Memo
from ctxcli.engine.pipeline import cut, prepared
from ctxcli.engine.promises import LAST_RESORT, keep_promises
from ctxcli.engine.repairs import Rules
from ctxcli.engine.settings import Settings
from ctxcli.engine.stable import StableCuts
from ctxcli.engine.tidy import Tidier
from ctxcli.engine.view import GrowingView, View
from ctxcli.pricing import Model
from ctxcli.pricing.families import cache_rule

_SETTLING_PASSES = 3


class Session:
    """Trims one conversation, for one thread at a time. Sessions that share a memo analyse each text once."""

    def __init__(self, transcript: Transcript, model: Model, memo: Memo, options: Settings) -> None:
        """The transcript gives the format, tools and limits. The steps are given to `trim`."""
        self._model, self._memo, self._options = model, memo, options
        self._rules = Rules.of(transcript, model, options)
        self._tidier = Tidier(transcript, memo, options.pipeline.stages)
        self._budget = Budget(transcript, model, memo.meter)
        self._history, self._whole = History(memo), GrowingView(memo)
        self._cache = cache_rule(model.family), transcript.envelope.cache_long_lived
        self._cuts = StableCuts(memo, options, *self._cache) if options.stable else None

    def trim(self, steps: Sequence[Step], options: Settings | None = None, only_new: bool = False) -> TrimmedSteps:
        """The request for these steps, which are the whole conversation so far. Steps are compared by identity.

        `options` replaces the session's from now on, and may differ in the budget, the query and the additions.
        With `only_new`, the change log leaves out the stable cuts that an earlier result has reported.
        """
        options = self._options = options or self._options
        result = self._request(steps, only_new)
        # Stable cuts leave fixed room for additions, unless even what must stay is over it.
        may_change = not self._cuts or any(change.stage == LAST_RESORT for change in result.changelog.changes)
        return self._settled(result) if options.pipeline.limits or (options.adds and may_change) else result

    def _request(self, steps: Sequence[Step], only_new: bool, budget: int = 0) -> TrimmedSteps:
        options, changelog = self._options, ChangeLog()
        self._follow(self._tidier.items(steps, options, changelog))
        budget = budget or self._budget.checked(options)
        whole = self._whole.view(budget, options, self._history)
        if self._cuts:
            view = self._cuts.current(whole, changelog, only_new)
        else:
            view = _cut_for_this_request(whole, options, changelog)
        return keep_promises(_with_additions(replace(view, target=budget), options, changelog), self._rules, changelog)

    def each_turn(self, steps: Sequence[Step]) -> Iterator[tuple[int, TrimmedSteps]]:
        """For each index at which a reply stands, what `trim` gives for the steps before it."""
        for index, step in enumerate(steps):
            if is_turn(step):
                yield index, self.trim(self.sent_before(steps, index), only_new=True)

    def sent_before(self, steps: Sequence[Step], index: int) -> Sequence[Step]:
        """The steps before the reply at this index, without any tool result that came in only after it."""
        line, before = steps[index].head.line, list(steps[:index])
        for at in [at for at, step in enumerate(before) if step.late]:
            if (count := sum(m.line <= line for m in before[at].messages)) < len(before[at].messages):
                before[at] = self._memo.once(_first_messages, before[at], count)
        return before

    def _settled(self, result: TrimmedSteps) -> TrimmedSteps:
        """Limits and additions act on a request that fits, yet trimming the output again must change nothing."""
        if not result.fits or all(change.action == "added" for change in result.changelog.changes):
            return result
        for _ in range(_SETTLING_PASSES):
            again = Session(self._rules.transcript, self._model, self._memo, self._options)
            settled = again._request(result.steps, False, result.budget)
            if not settled.fits or _texts(settled) == _texts(result):
                break
            result.changelog.include(settled.changelog)
            result = replace(settled, changelog=result.changelog)
        return result

    def _follow(self, items: list[Item]) -> None:
        """Bring the history, the budget and the stable cuts up to these items."""
        options, cuts = self._options, self._cuts
        shared = shared_prefix(self._history.items, items)
        if cuts and not cuts.adopt(options):
            shared, self._cuts = 0, (cuts := StableCuts(self._memo, options, *self._cache))
        if shared < len(self._history.items):
            self._whole.remove_last(len(self._history.items) - shared)
            self._history.truncate(shared)
            self._budget.rewind(shared)
            if cuts:
                cuts.rewind(self._history)
        for item in items[shared:]:
            if cuts:
                if item.kind is ItemKind.ASSISTANT:  # a request was made here
                    cuts.consider(self._history, self._budget.tokens(options))
                cuts.append(item, self._history)
            if item.head.log.usage:
                self._budget.record(item.step, item.position, self._whole.size)
            self._history.append(item)
            self._whole.append(item)


def _cut_for_this_request(view: View, options: Settings, changelog: ChangeLog) -> View:
    if options.adds:
        if view.excess <= 0 and not options.pipeline.limits and _with_additions(view, options, ChangeLog()).excess <= 0:
            return view  # memory adds less to a request that still shows everything
        least = replace(view, items=tuple(item for item in view.items if item.position in view.protected))
        view = replace(view, target=view.target - (_with_additions(least, options, ChangeLog()).size - least.size))
    if stages := options.pipeline.cutters if view.excess > 0 else options.pipeline.limits:
        return cut(prepared(view, options.pipeline.preparers, changelog), stages, options.pipeline.writer, changelog)
    return view


def _with_additions(view: View, options: Settings, changelog: ChangeLog) -> View:
    if not options.adds:
        return view
    held, view = view.held, replace(view, held=frozenset())
    for stage in options.pipeline.additions:
        view = apply(view, stage.name, stage.add(view), changelog)
    return replace(view, held=held)


def _texts(result: TrimmedSteps) -> list[tuple[str, ...]]:
    return [message.texts for step in result.steps for message in step.messages]


def _first_messages(step: Step, count: int) -> Step:
    return Step(step.messages[:count], late=True)
