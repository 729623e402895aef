"""What each stage did over successive requests, and which stage lost a fact."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import chain

from ctxcli.core.markers import Note
from ctxcli.core.transcript import Message
from ctxcli.engine.changes import Change, TrimmedSteps
from ctxcli.replaying.retention import Fact, Texts
from ctxcli.replaying.rows import StageFigures

# What these do is done anew for each request. With --stable, what any other stage does stays done.
_PER_REQUEST = ("order", "repair", "last resort")


class StageEffects:
    def __init__(self, stable: bool) -> None:
        self._stable = stable
        self._saved: Counter[str] = Counter()
        self._removed: defaultdict[str, set[Message]] = defaultdict(set)
        self._shortened: defaultdict[str, set[Message]] = defaultdict(set)
        self._summaries: defaultdict[str, set[str]] = defaultdict(set)
        self.restart()

    def restart(self) -> None:
        """A new context begins, in which no earlier cut applies."""
        self._lasting: list[Change] = []
        self._lasting_saved: Counter[str] = Counter()
        self._latest: list[Change] = []

    def record(self, request: TrimmedSteps, untrimmed: int) -> None:
        changes = request.changelog.changes
        # A log that is out of order is trimmed again from its start, and then the changelog accounts for everything.
        if self._lasting and request.fits and sum(c.tokens_saved for c in changes) == untrimmed - request.tokens:
            self.restart()
        self._latest = []
        for change in changes:
            if self._lasts(change):
                self._lasting.append(change)
                self._lasting_saved[change.stage] += change.tokens_saved
                self._count(change)
            else:
                self._latest.append(change)
        if request.fits:
            for stage, tokens in self._lasting_saved.items():
                self._saved[stage] += tokens
            for change in self._latest:
                self._saved[change.stage] += change.tokens_saved
                self._count(change)

    def _lasts(self, change: Change) -> bool:
        lasting = change.action != "added" or change.note is Note.SUMMARY
        return self._stable and lasting and change.stage not in _PER_REQUEST

    def _count(self, change: Change) -> None:
        if change.action == "dropped":
            self._removed[change.stage].update(change.messages)
        elif change.action == "merged":
            self._removed[change.stage].update(change.messages[1:])
        elif change.action == "shortened":
            self._shortened[change.stage].update(change.messages)
        elif change.note is Note.SUMMARY:
            self._summaries[change.stage].add(change.messages[0].text)

    def figures(self, numbers: Mapping[Message, int], weight: float) -> dict[str, StageFigures]:
        """`numbers` identify the logged messages, and `weight` is how many requests each recorded one stands for."""
        return {
            stage: StageFigures(
                _logged(self._removed[stage], numbers),
                _logged(self._shortened[stage], numbers),
                round(weight * tokens),
                round((1 if self._stable else weight) * len(self._summaries[stage])),
            )
            for stage, tokens in self._saved.items()
        }

    def removed_by(self, fact: Fact, texts: Texts) -> str:
        """The stage that took the last copy of the fact out of the newest request."""
        for change in chain(reversed(self._latest), reversed(self._lasting)):
            if change.action not in ("added", "moved") and any(fact.is_in(texts[m]) for m in change.messages):
                return change.stage
        return "unknown"

    def in_force(self) -> list[Change]:
        """The changes that made the newest request, oldest first."""
        return [change for change in (*self._lasting, *self._latest) if change.action != "moved"]

    def causes(self) -> dict[Message, Change]:
        """For each logged message that the newest request changed, the last thing done to it."""
        return {message.as_read: change for change in self.in_force() for message in change.messages}


def _logged(messages: set[Message], numbers: Mapping[Message, int]) -> int:
    return len({numbers.get(message.as_read, message.as_read) for message in messages if message.raw is not None})
