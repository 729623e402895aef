"""Keeps only valid thinking, for models that bind each thinking block to the request that made it.

A block is valid while that request is sent again before it. So the blocks that stay are those of the replies that were
made on the prefix that this request has: since the last cut, and under no text that was sent only once.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from ctxcli.core.markers import Note
from ctxcli.core.prefixes import shared_prefix
from ctxcli.core.transcript import Step
from ctxcli.engine.apply import with_step
from ctxcli.engine.changes import Change, ChangeLog
from ctxcli.engine.items import Item
from ctxcli.engine.view import View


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


class SentRequests:
    """Digests of the requests that one session has made.

    They catch what the log cannot show, such as a pin that has changed, or passages that only one call had.
    """

    def __init__(self) -> None:
        self._digests: dict[int, int] = {}  # by the position of the reply
        self.valid_from = 0  # no earlier reply's thinking is sent again

    def rewind(self, length: int) -> None:
        """The log no longer goes on as it did from this position."""
        self.valid_from = min(self.valid_from, length)

    def record(self, position: int, steps: Sequence[Step]) -> None:
        *_, self._digests[position] = _running_digests(steps)

    def contradict(self, steps: Sequence[Step], replies: Iterable[Item]) -> bool:
        """Whether a reply that still has its thinking among these steps was made on another prefix."""
        made_on = {reply.head: self._digests.get(reply.position) for reply in replies if reply.head.reasoning}
        pairs = zip(steps, _running_digests(steps), strict=False)
        return any(made_on.get(step.head) not in (None, digest) for step, digest in pairs)


def _running_digests(steps: Sequence[Step]) -> Iterator[int]:
    """A digest of each prefix, from the empty one on. Neither thinking nor a cache breakpoint counts."""
    digest = 0
    yield digest
    for step in steps:
        yield (digest := hash((digest, *[(m.role, m.texts, m.calls, m.media, m.opaque) for m in step.messages])))
