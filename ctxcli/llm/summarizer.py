"""Has a model fold removed messages into the summary, in pieces where they are too long for it."""

from dataclasses import dataclass, replace
from itertools import accumulate

from ctxcli.core.usage import Usage
from ctxcli.engine.notes.layout import parse
from ctxcli.engine.notes.sentences import GAP
from ctxcli.engine.services import SummaryRequest, WrittenSummary
from ctxcli.llm.client import Client
from ctxcli.llm.reply import Reply, TooLarge, Unusable
from ctxcli.llm.summary_prompt import TASK, summary_question
from ctxcli.llm.tally import Tally

Messages = tuple[tuple[str, str], ...]

_FRAMING_TOKENS = 6  # the role and the JSON around one message
_SHORTEST_PIECE = 100  # characters; if this is too large, the messages are not the reason
_BREAKS = ("\n", "。", ". ", "，", ",", " ")


@dataclass(frozen=True)
class ModelSummarizer:
    client: Client
    task: str = TASK

    def dry_run(self, tally: Tally) -> "ModelSummarizer":
        return replace(self, client=self.client.dry_run(tally))

    def for_user(self, user: str | None) -> "ModelSummarizer":
        return replace(self, client=self.client.for_user(user))

    def summarize(self, request: SummaryRequest) -> WrittenSummary:
        calls: list[Usage] = []
        try:
            return WrittenSummary(self._fold(request, calls), calls=tuple(calls))
        except Unusable as failure:
            warning = self.client.excuse(failure, "summary", "the offline summary is used")
            return WrittenSummary(None, warning, (*calls, *failure.calls))

    def _fold(self, request: SummaryRequest, calls: list[Usage]) -> str:
        """The new summary. Every call behind it is added to `calls`, also when a later one fails."""
        question = summary_question(request, self.task, self.client.count)
        key = self.client.key(question.body)
        if known := self.client.cache.get(key):
            calls += known.calls
            return known.text
        sizes = [size + _FRAMING_TOKENS for size in self.client.count([text for _, text in request.messages])]
        halves = _halves(request.messages, sizes)
        if sum(sizes) <= self.client.piece_tokens or not halves:
            try:
                reply = self.client.ask(question)
            except TooLarge:
                if not halves:
                    raise
            else:
                calls += reply.calls
                return reply.text
        summary, earlier_calls = request.previous, len(calls)
        for half in halves:
            summary = self._fold(_piece(request, summary, half), calls)
        # Kept under the whole request too, so that the next run does not ask again whether it is too large.
        self.client.keep(key, Reply(summary, tuple(calls[earlier_calls:])))
        return summary


def _piece(request: SummaryRequest, previous: str, messages: Messages) -> SummaryRequest:
    """A piece names only the anchors that it shows: a model asked for others would invent their meaning."""
    shown = "\n".join((previous, *(text for _, text in messages)))
    anchors = tuple(anchor for anchor in request.anchors if any(part in shown for part in _quoted_parts(anchor)))
    return replace(request, previous=previous, messages=messages, anchors=anchors)


def _quoted_parts(anchor: str) -> list[str]:
    """An anchor is a line of a note. These are its stretches that stand in the conversation as they are."""
    parts = (part.strip() for line in parse(anchor) for part in line.text.split(GAP))
    return [part for part in parts if part]


def _halves(messages: Messages, sizes: list[int]) -> tuple[Messages, ...]:
    """Two parts that together hold all the text, or none if it is too short to split."""
    if len(messages) > 1:
        before, total = list(accumulate(sizes)), sum(sizes)
        middle = min(range(1, len(messages)), key=lambda index: abs(2 * before[index - 1] - total))
        return messages[:middle], messages[middle:]
    if not messages or len(messages[0][1]) < 2 * _SHORTEST_PIECE:
        return ()
    role, text = messages[0]
    middle = len(text) // 2
    found = (text.rfind(mark, middle // 2, middle) + 1 for mark in _BREAKS)
    cut = next(filter(None, found), middle)
    return ((role, text[:cut]),), ((role, text[cut:]),)
