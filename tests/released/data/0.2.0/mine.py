"""Stages written from the manual of version 0.2.0. Between them, they use every name that it shows."""

from dataclasses import dataclass

from ctxcli.stages import Drop, Edit, Hold, Merge, Report, Shorten, Stage, View, option


@dataclass(frozen=True)
class Terse(Stage):
    """Drops old exchanges in which the user said very little."""

    name = "terse"
    under: int = option(8, "tokens below which a user message says very little", tries=(4, 16))
    unless: list[str] = option(["no"], "replies that matter, however short")

    def edits(self, view: View) -> list[Edit]:
        short = [group for group in view.old if group[0].tokens < self.under]
        return [Drop(group, "very little said") for group in short if group[0].head.text.lower() not in self.unless]


@dataclass(frozen=True)
class Survey(Stage):
    """Reports what it is shown, holds the first message, shortens the second and merges two from the user."""

    name = "survey"
    share: float = option(0.5, "how much of a message to keep", least=0.1, most=0.9)

    def prepare(self, view):
        return [Hold(view.dialogue[:1])]

    def edits(self, view):
        if len(view.dialogue) < 6:  # with --stable, it is also shown the conversation's earlier turns
            return []
        reply, twice = view.dialogue[1], view.dialogue[2:4]
        words = view.memo.once(str.split, reply.head.text)
        shorter = " ".join(words[: int(len(words) * self.share)]) + " (cut)"
        counts = [len(view.items), len(view.dialogue), len(view.exchanges), len(view.old) + len(view.recent)]
        seen = [*counts, view.excess > 0, view.query, reply.head.role, len(reply.step.messages), reply.kind]
        return [Shorten(reply, 0, shorter, "too long"), Merge(twice, "said twice"), Report(f"saw {seen}")]

    def due(self, view):
        return True

    def cuts_afresh(self, view):
        return False
