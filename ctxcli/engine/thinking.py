"""Keeps only valid thinking, for models that bind each thinking block to the request that made it.

A block is valid while that request is sent again before it. So the blocks that stay are those of the replies that were
made on the prefix that this request has: since the last cut, and under no text that was sent only once.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from ctxcli.core.markers import Note
from ctxcli.core.prefixes import shared_prefix
from ctxcli.core.transcript import Message, Step
from ctxcli.engine.apply import with_step
from ctxcli.engine.edits import Change, ChangeLog
from ctxcli.engine.history import History
from ctxcli.engine.items import Item
from ctxcli.engine.memo import Memo
from ctxcli.engine.view import View

_MOST_REQUESTS = 50_000  # about 10 MB; past this, the older half is forgotten


def with_valid_thinking(view: View, prefix: Sequence[Item], start: int, changelog: ChangeLog) -> View:
    """The view without the thinking of replies before position `start`, or after it first differs from `prefix`.

    A reply that keeps its thinking is preceded by the reminder, if there is one, as it was when the reply was made.
    """
    if not view.history.totals.thoughts:
        return view
    intact = shared_prefix([item.step for item in prefix], [item.step for item in view.items])
    reminders = [item for item in view.items if item.note is Note.REMINDER and item.position < 0]
    items: list[Item] = []
    for index, item in enumerate(view.items):
        head = item.head
        if head.reasoning and (item.position < start or index >= intact):
            bare = with_step(view, item, view.memo.once(_without_thinking, item.step))
            reason = "its thinking was bound to a request that is not sent again"
            changelog.changes.append(Change("repair", "repaired", [head], sum(item.sizes) - sum(bare.sizes), reason))
            if item is view.items[-1] and head.calls:
                changelog.warnings.append("removed thinking in the middle of a tool loop, as it is no longer valid")
            items += [] if bare.head.is_empty else [bare]
        elif head.reasoning and reminders:
            reason = "the reminder again, as the thinking after it is bound to it"
            changelog.changes.append(Change("pin", "added", [reminders[0].head], -reminders[0].tokens, reason))
            items += [*reminders, item]
        else:
            items.append(item)
    return replace(view, items=tuple(items))


def _without_thinking(step: Step) -> Step:
    return Step((step.head.edited(reasoning=()), *step.results))


class Sent(NamedTuple):
    digest: int  # of the request
    valid_from: int  # it had no thinking of a reply before this position


class SentRequests:
    """The requests that were made lately, each found by the log that it was made from. Sessions and threads share it.

    It catches what a log cannot show, such as a pin that has changed, or passages that only one call had.
    """

    def __init__(self) -> None:
        self._sent: dict[int, Sent] = {}

    def record(self, history: History, steps: Sequence[Step], valid_from: int) -> None:
        if len(self._sent) > _MOST_REQUESTS:
            self._sent = dict(list(self._sent.items())[_MOST_REQUESTS // 2 :])
        logged = _digests([item.step for item in history.items], history.memo)
        self._sent[logged[-1]] = Sent(_digests(steps, history.memo)[-1], valid_from)

    def before_replies(self, history: History) -> dict[Message, Sent]:
        """The request that each reply answers, where that is known, oldest first."""
        digests = _digests([item.step for item in history.items], history.memo)
        found = ((item, self._sent.get(digest)) for item, digest in zip(history.items, digests, strict=False))
        return {item.head.as_read: sent for item, sent in found if sent and item.is_reply}


def has_foreign_thinking(steps: Sequence[Step], answered: Mapping[Message, Sent], memo: Memo) -> bool:
    """Whether a reply that still has its thinking was made on another request than the steps before it."""
    thoughts = ((step.head, digest) for step, digest in zip(steps, _digests(steps, memo), strict=False))
    return any(head.reasoning and (sent := answered.get(head.as_read)) and sent.digest != now for head, now in thoughts)


def _digests(steps: Sequence[Step], memo: Memo) -> list[int]:
    """A digest of all that is sent before each step, and lastly of the whole."""
    digests, digest = [], 0
    for step in steps:
        before, digest = memo.once(_digests_around, digest, step)
        digests.append(before)
    return [*digests, digest]


def _digests_around(digest: int, step: Step) -> tuple[int, int]:
    before = reduce(_with_message, step.head.ties.unseen, digest)
    return before, reduce(_with_message, step.messages, before)


def _with_message(digest: int, message: Message) -> int:
    """Neither thinking nor a cache breakpoint counts."""
    return hash((digest, message.role, message.texts, message.calls, message.media, message.opaque))
