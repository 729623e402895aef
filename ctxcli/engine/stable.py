"""Trimming that keeps the prompt cache warm: cut deep and seldom, and only append in between.

Each cut depends on nothing but the log before it, so the same log always gives the same cuts.
"""

from dataclasses import dataclass, replace

from ctxcli.engine.apply import apply
from ctxcli.engine.changes import ChangeLog
from ctxcli.engine.history import History
from ctxcli.engine.items import Item, ItemKind
from ctxcli.engine.memo import Memo
from ctxcli.engine.notes.writing import recall_note
from ctxcli.engine.pipeline import cut, prepared
from ctxcli.engine.plugins import running
from ctxcli.engine.settings import Settings
from ctxcli.engine.stage import Stage
from ctxcli.engine.view import GrowingView, View
from ctxcli.pricing.families import CacheRule

_LOW_MARK = 0.5  # of the room that the system prompt leaves
_LOW_MARK_FOR_AGENTS = 0.29  # old output is mostly stale, and at a half the cache misses eat nearly all the saving
_LOW_MARK_WITH_PAUSES = 0.43  # a run that pauses gets free cuts, which pay for keeping more
# On a tight budget, a cut to the low mark would leave no room for the note.
_NOTE, _NOTE_FOR_AGENTS, _MOST_FOR_NOTE = 400, 700, 0.75
_RECALL_SHARE, _MOST_FOR_RECALL = 0.25, 1500  # it is sent uncached at every turn
_MOST_FOR_OPEN_CALLS = 0.15  # of the budget, as some never get a result
_WORTH_A_FREE_CUT = 0.55  # of the room; a smaller request has too little above the low mark


@dataclass(frozen=True)
class _Cut:
    position: int  # the length of the history when it was made
    kept: tuple[Item, ...]
    changelog: ChangeLog
    outgrown: int | None  # the limit that the history first passed, if it has passed one
    is_afresh: bool = False  # it was made of the whole history, so no earlier cut is in force


_NO_CUT = _Cut(0, (), ChangeLog(), None)


class StableCuts:
    """The cuts of one conversation so far, and the items that are left after them."""

    def __init__(self, memo: Memo, options: Settings, cache: CacheRule, long_lived: bool) -> None:
        """`long_lived` says that the requests ask for the longer of the cache's lifetimes."""
        self._memo, self._cache, self._long_lived = memo, cache, long_lived
        self._use(options)
        self._cuts = [_NO_CUT]
        self._kept = GrowingView(memo)
        self._prompt: list[Item] = []  # the leading system messages
        self._prompt_view: View | None = None
        self._limit = 0  # the budget, less the additions' allowance
        self._length = 0  # of the history
        self._considered = 0  # the length of the history when a cut was last considered
        self._reported = 1  # the number of cuts that a change log has held

    def adopt(self, options: Settings) -> bool:
        """Switch to other options, and say whether they would have led to the same cuts."""
        old, prompt = self._options, self._prompt_view
        if options is old:
            return True
        self._use(options)
        same_room = prompt is None or _limit(prompt, options) == self._limit
        return same_room and options.max_tokens == old.max_tokens

    def rewind(self, history: History) -> None:
        """Forget all that came after this history, which is a prefix of the earlier one."""
        length = len(history.items)
        if self._cuts[-1].position <= length:
            self._kept.remove_last(self._length - length)
        else:
            self._undo_cuts(history, length)
        last, self._length = self._cuts[-1], length
        self._considered = max(length - 1, last.position)
        del self._prompt[length:]

    def _undo_cuts(self, history: History, after: int) -> None:
        self._cuts = [made for made in self._cuts if made.position <= after]
        last = self._cuts[-1]
        self._kept = GrowingView(self._memo, (*last.kept, *history.items[last.position :]))
        self._reported = self._reported if self._reported <= len(self._cuts) else 1

    def append(self, item: Item, history: History) -> None:
        """`history` holds the items before this one."""
        if item.kind is not ItemKind.ASSISTANT and item.position == self._cuts[-1].position > 0:
            # No reply follows that request, so the log does not show it, and a new session would not cut there.
            self._undo_cuts(history, item.position - 1)
        if item.kind is ItemKind.SYSTEM and item.position == len(self._prompt):
            self._prompt.append(item)
        self._kept.append(item)
        self._length += 1

    def consider(self, history: History, budget: int) -> None:
        """A request is made of this history: cut if it is over the budget, if a stage asks for it, or if it is free."""
        prompt = self._prompt_at(budget, history)
        if self._considered >= len(history.items) or budget < 1:
            return
        self._considered = len(history.items)
        options, outgrown, changelog = self._options, self._cuts[-1].outgrown, ChangeLog()
        high = self._limit - self._recall_room(prompt, outgrown)
        is_over, is_afresh = self._kept.size > high, False
        is_free = outgrown is not None and history.is_agent_run and self._has_expired(history, len(history.items))
        if is_over or is_free:
            is_afresh = any(stage.cuts_afresh(prompt) for stage in options.pipeline.cutters)
        if is_over or is_afresh or (is_free and self._has_enough_to_cut(prompt)):
            outgrown = self._limit if outgrown is None else outgrown
            high = self._limit - self._recall_room(prompt, outgrown)
            source = GrowingView(self._memo, history.items) if is_afresh else self._kept
            view = self._to_cut(source, high, history, changelog)
            view, stages = replace(view, target=self._low_mark(view, prompt, is_afresh)), options.pipeline.cutters
        elif options.pipeline.limits:
            view = self._to_cut(self._kept, high, history, changelog)
            if not (stages := tuple(stage for stage in options.pipeline.limits if _is_due(stage, view))):
                return
        else:
            return
        kept = cut(view, stages, options.pipeline.writer, changelog).items
        self._cuts.append(_Cut(len(history.items), kept, changelog, outgrown, is_afresh))
        self._kept = GrowingView(self._memo, kept)

    def _to_cut(self, source: GrowingView, target: int, history: History, changelog: ChangeLog) -> View:
        view = prepared(source.view(target, self._settings, history), self._options.pipeline.preparers, changelog)
        return replace(view, held=view.held | waiting) if (waiting := _awaiting_results(view)) else view

    def current(self, whole: View, changelog: ChangeLog, only_new: bool) -> View:
        """What the cuts leave of the whole history, with a note of what bears on the question."""
        options, history = self._options, whole.history
        self.consider(history, whole.target)
        outgrown = self._cuts[-1].outgrown
        # Reasoning stops counting after its turn, so a history that was cut can come to fit again.
        if not options.pipeline.limits and (outgrown is None or whole.size <= min(outgrown, self._limit)):
            self._reported = 1
            return whole
        unreported = self._cuts[self._reported if only_new else 1 :]
        for made in unreported[max((n for n, made in enumerate(unreported) if made.is_afresh), default=0) :]:
            changelog.include(made.changelog)
        self._reported = len(self._cuts)
        view = self._kept.view(self._limit, whole.settings, history)
        if view.excess > 0:
            return prepared(view, options.pipeline.preparers, changelog)
        if self._recaller and (room := self._recall_room(self._prompt_at(whole.target, history), outgrown)):
            return apply(view, self._recaller.name, recall_note(view, min(room, -view.excess)), changelog)
        return view

    def _has_enough_to_cut(self, prompt: View) -> bool:
        return self._kept.size - prompt.size >= _WORTH_A_FREE_CUT * (self._limit - prompt.size)

    def _has_expired(self, history: History, length: int) -> bool:
        """Whether the pause before the request of so many items was so long that the provider's cache was gone."""
        earlier = (history.items[position].head for position in reversed(range(length)))
        reply = next((message.log for message in earlier if message.role == "assistant"), None)
        asked = history.items[length - 1].step.messages[-1].log.timestamp
        if asked is None or reply is None or reply.timestamp is None:
            return False
        is_long_lived = self._long_lived or bool(reply.usage and reply.usage.cache_write_long)
        return asked - reply.timestamp > ((is_long_lived and self._cache.long_lifetime) or self._cache.lifetime)

    def _use(self, options: Settings) -> None:
        self._options = options
        # What differs from request to request must not shape the prefix.
        self._settings = replace(options, query=None)
        self._recaller = next((stage for stage in options.pipeline.stages if stage.recalls), None)

    def _prompt_at(self, budget: int, history: History) -> View:
        """The system prompt alone, under this budget. It also brings the limit up to date."""
        known = self._prompt_view
        if known is None or (known.target, known.history, known.items) != (budget, history, tuple(self._prompt)):
            known = self._prompt_view = View(tuple(self._prompt), budget, self._settings, self._memo, history)
            self._limit = _limit(known, self._options)
        return known

    def _recall_room(self, prompt: View, outgrown: int | None) -> int:
        """On agents, retrieval does worse than keeping the newest steps, and it costs a cache miss on each."""
        if not self._recaller or outgrown is None or prompt.history.is_agent_run:
            return 0
        return max(0, min(_MOST_FOR_RECALL, int(_RECALL_SHARE * (self._limit - prompt.size))))

    def _low_mark(self, view: View, prompt: View, is_afresh: bool) -> int:
        """The size to cut to. However much must stay, the history gets some of the rest."""
        is_agent_run, high = view.history.is_agent_run, view.target
        share = _LOW_MARK_FOR_AGENTS if is_agent_run else _LOW_MARK
        if is_afresh and any(self._has_expired(view.history, item.position + 1) for item in view.history.items):
            share = _LOW_MARK_WITH_PAUSES
        for_history = share / 2 * view.room
        if self._options.pipeline.writer:
            for_history = max(for_history, min(_NOTE_FOR_AGENTS if is_agent_run else _NOTE, _MOST_FOR_NOTE * view.room))
        return int(max(prompt.size + share * (high - prompt.size), high - view.room + for_history))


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
    held, room = set(), _MOST_FOR_OPEN_CALLS * view.target
    for item in dict.fromkeys(reversed(waiting.values())):
        if item.tokens <= room:
            held.add(item.position)
            room -= item.tokens
    return held


def _limit(prompt: View, options: Settings) -> int:
    """The budget less fixed allowances, so that no cut depends on what one request adds."""
    prompt = replace(prompt, settings=options)
    return prompt.target - sum(stage.allowance(prompt) for stage in options.pipeline.additions if options.adds)


def _is_due(stage: Stage, view: View) -> bool:
    with running(stage):
        return stage.due(view)
