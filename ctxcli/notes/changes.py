"""Works out which of the user's values have been replaced, and marks them in a note."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from ctxcli.notes.entries import Entry, Fact, Statement
from ctxcli.notes.layout import word
from ctxcli.text.language import Language, mentions
from ctxcli.text.values import CONTACT_KINDS

_LOOK_BACK = 12  # values of one kind among which the replaced one is sought


@dataclass
class Changes:
    was: dict[str, str] = field(default_factory=dict)  # each current value that replaced one, and the one it replaced
    outdated: set[str] = field(default_factory=set)

    def marked(self, entry: Entry, language: Language) -> Entry:
        if isinstance(entry, Fact) and entry.tool:
            return entry
        if isinstance(entry, Fact) and entry.kind != "rule":
            return replace(entry, was=self.was.get(entry.value, ""))
        text = entry.value if isinstance(entry, Fact) else entry.text
        if not isinstance(entry, Fact) and entry.whole:
            return entry
        for values, remark in ((self.outdated, " (since changed)"), (self.was, " (current)")):
            for value in sorted(value for value in values if mentions(text, value)):
                text = text.replace(value + word(remark, language), value).replace(
                    value, value + word(remark, language)
                )
        return replace(entry, value=text) if isinstance(entry, Fact) else replace(entry, text=text)


def find_changes(statements: Iterable[Sequence[Statement]]) -> Changes:
    """From the statements of each message in turn."""
    changes = Changes()
    standing: dict[str, list[Statement]] = {}
    for message in statements:
        for statement in message:
            earlier = standing.setdefault(statement.kind, [])[-_LOOK_BACK:]
            if statement.corrects and (old := statement.replaces or _replaced(statement, earlier, message)):
                if old != statement.value:
                    changes.outdated.add(old)
                    changes.was.pop(old, None)
                    changes.was[statement.value] = old
                    earlier = [other for other in earlier if other.value != old]
                changes.outdated.discard(statement.value)
            elif statement.kind not in CONTACT_KINDS:
                changes.outdated.discard(statement.value)  # the same date, now for something else
            if statement.value not in changes.outdated:
                standing[statement.kind] = [*earlier, statement]
    return changes


def _replaced(new: Statement, earlier: list[Statement], message: Sequence[Statement]) -> str:
    """The value about the same thing. Where that cannot be told, nothing is claimed: the order of lines says enough."""
    if any(other.value == new.value for other in earlier):
        return ""
    others = [other for other in reversed(earlier) if other not in message]
    best = max(others, key=lambda other: len(other.topic & new.topic - {""}), default=None)
    if best is None:
        return ""
    is_only_one = len({other.value for other in others}) == 1 and new.kind in ("date", "time")
    return best.value if best.topic & new.topic - {""} or new.kind in CONTACT_KINDS or is_only_one else ""
