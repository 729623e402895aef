"""Connects a trim to a memory store: saves what this conversation shows, and loads what is known of the user."""

from dataclasses import dataclass, replace
from hashlib import sha256

from ctxcli.memory import Store
from ctxcli.pipeline.options import TrimOptions
from ctxcli.stages.history import History
from ctxcli.stages.items import Kind
from ctxcli.stages.memory import to_remember
from ctxcli.stages.order import in_time_order
from ctxcli.stages.services import Memory, StoredSummary
from ctxcli.stages.view import View
from ctxcli.stages.workspace import Workspace
from ctxcli.transcript import Transcript

_CONTEXT = 24  # characters of the message before; few enough to survive its being shortened


@dataclass(frozen=True)
class Remembering:
    store: Store
    user: str
    tokens: int | None = None

    def exchange(self, transcript: Transcript, workspace: Workspace, options: TrimOptions) -> TrimOptions:
        """The options, with the user's memory less the summary of this very conversation."""
        history = History(workspace)
        for item in workspace.items(in_time_order(transcript.steps)):
            history.append(item)
        view = View(tuple(history.items), 0, options.settings, workspace, history)
        passed, mark = _marks(view)
        stored = self.store.load(self.user)
        summaries, held = stored.summaries, "\n".join(fact.value for fact in stored.facts)
        own = next((summary for summary in summaries if summary.mark.partition("+")[0] in passed), None)
        facts, text = to_remember(view)
        # A log that has come no further than what is stored, such as this trim's own output, adds nothing.
        # One with a new value only ends in the same words.
        if own is None or own.mark != mark or any(v not in held for fact in facts for v in fact.value.split(", ")):
            key = own.conversation if own else _digest(mark, *sorted(summary.conversation for summary in summaries))
            last_time = next((t for item in reversed(view.items) if (t := item.head.log.timestamp) is not None), None)
            self.store.save(self.user, Memory(facts, (StoredSummary(key, text, last_time, mark),)))
        known = self.store.load(self.user)
        others = tuple(summary for summary in known.summaries if summary.mark.partition("+")[0] not in passed)
        return replace(options, memory=Memory(known.facts, others), memory_tokens=self.tokens)


def _marks(view: View) -> tuple[set[str], str]:
    """A digest of each point where the user spoke, and a mark of where the log ends.

    Logs seldom name their conversation, and a trim removes its start, so a conversation is known by a point in it.
    """
    points, before, since = [], "", 0
    for item in view.dialogue:
        since += 1
        if item.kind is Kind.USER:
            points.append(_digest(before, item.head.text))
            since = 0
        before = item.head.text[:_CONTEXT]
    points = points or [_digest(before)]
    return set(points), f"{points[-1]}+{since}"


def _digest(*texts: str) -> str:
    return sha256("\0".join(texts).encode()).hexdigest()[:16]
