"""What each stage did over one row's requests, and why a request lacks a message."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from ctxcli.core.markers import Note
from ctxcli.core.transcript import Message, Step
from ctxcli.engine.changes import Change, TrimmedSteps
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
        self._sources: dict[Message, Sequence[Step]] = {}  # of each note
        self.restart()

    def restart(self) -> None:
        """A new context begins, in which no earlier cut applies."""
        self._lasting: list[Change] = []
        self._lasting_saved: Counter[str] = Counter()
        self._latest: list[Change] = []
        self._merged: dict[Message, Sequence[Message]] = {}  # a message, and those that were merged into it

    def record(self, request: TrimmedSteps, untrimmed: int) -> None:
        changes = request.changelog.changes
        # A history that is cut again from its start has a changelog that accounts for everything.
        is_whole = request.fits and sum(change.tokens_saved for change in changes) == untrimmed - request.tokens
        if is_whole or not self._stable:
            self.restart()
        self._latest = []
        for change in changes:
            lasts = self._stable and change.stage not in _PER_REQUEST
            if lasts and (change.action != "added" or change.note is Note.SUMMARY):
                self._lasting.append(self._counted(change))
                self._lasting_saved[change.stage] += change.tokens_saved
            elif request.fits:
                self._latest.append(self._counted(change))
                self._saved[change.stage] += change.tokens_saved
        if request.fits:
            self._saved.update(self._lasting_saved)

    def _counted(self, change: Change) -> Change:
        """Counts the change. Returns it with any messages that share the fate of one that they were merged into."""
        if change.action == "merged":
            self._removed[change.stage].update(change.messages[1:])
            self._merged[change.messages[0].as_read] = change.messages[1:]
        elif change.action in ("dropped", "shortened"):
            (self._removed if change.action == "dropped" else self._shortened)[change.stage].update(change.messages)
            if self._merged:
                joined = (other for message in change.messages for other in self._merged.get(message.as_read, ()))
                return replace(change, messages=[*change.messages, *joined])
        elif change.note:
            self._sources[change.messages[0]] = change.sources
            if change.note is Note.SUMMARY:
                self._summaries[change.stage].add(change.messages[0].text)
        return change

    def figures(self, numbers: Mapping[Message, int], weight: float) -> dict[str, StageFigures]:
        """`numbers` identify the logged messages, and `weight` is how many requests each recorded one stands for."""

        def logged(messages: set[Message]) -> int:
            return len({numbers.get(one.as_read, one.as_read) for one in messages if one.raw is not None})

        return {
            stage: StageFigures(
                logged(self._removed[stage]),
                logged(self._shortened[stage]),
                round(weight * tokens),
                round((1 if self._stable else weight) * len(self._summaries[stage])),
            )
            for stage, tokens in self._saved.items()
        }

    def in_force(self) -> list[Change]:
        """The changes that made the newest request, oldest first."""
        return [change for change in (*self._lasting, *self._latest) if change.action != "moved"]

    def causes(self) -> dict[Message, Change]:
        """For each message that the newest request changed, the last thing done to it."""
        return {message.as_read: change for change in self.in_force() for message in change.messages}

    def quoted(self, sent: Iterable[Step]) -> set[Message]:
        """The logged messages that the notes among these steps quote from."""
        sources = (source for step in sent for source in self._sources.get(step.head.as_read, ()))
        return {message.as_read for source in sources for message in source.messages}
