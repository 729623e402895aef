"""Entries from version 1 of a user's record: labelled values, and summaries without their sentences.

The sentences cannot be recovered, so the entries are carried along in the newer record until they expire.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

from ctxcli.core import lazy
from ctxcli.engine.settings import StoredQuote
from ctxcli.redaction import redact

_CURRENT = lazy.pattern(r" \((?:current|latest)\)|（(?:现为此|最新)）")


@dataclass(frozen=True, slots=True)
class Version1Entry:
    kind: Literal["fact", "summary"]
    key: str  # a fact's key, or a summary's conversation
    label: str
    text: str
    conversation: str
    at: float
    expires: float

    def redacted(self, patterns: tuple[str, ...]) -> "Version1Entry":
        if self.kind == "summary":
            label, text = (redact(part, patterns=patterns) for part in (self.label, self.text))
            return replace(self, label=label, text=text)
        # The label may be all that shows the value to be a secret, and the key may repeat the value.
        label, _, text = redact(f"{self.label}:\n{self.text}", patterns=patterns).partition(":\n")
        return replace(self, key=redact(self.key, patterns=patterns), label=label, text=text)

    def quotes(self) -> Iterator[StoredQuote]:
        """Its speakers and its `(current)` marks were guesses, so none of it is passed off as a quotation."""
        lines = [f"{self.label}: {self.text}"] if self.kind == "fact" else self.text.splitlines()
        for number, line in enumerate(lines):
            yield StoredQuote(self.kind, (_CURRENT.sub("", line),), self.at, number)

    def shown(self) -> dict[str, Any]:
        """Its fields in `ctx memory show --json`, without the dates."""
        if self.kind == "summary":
            return {"conversation": self.key, "text": self.text}
        return {"key": self.key, "label": self.label, "value": self.text, "sentence": None, "speaker": None}
