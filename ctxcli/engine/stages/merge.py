from dataclasses import dataclass
from itertools import groupby

from ctxcli.engine.edits import Edit, Merge
from ctxcli.engine.items import Item, ItemKind
from ctxcli.engine.stage import Stage
from ctxcli.engine.view import View

_SAME_SITTING = 3600  # seconds; a merged message has one timestamp, which must stay true of all its parts


@dataclass(frozen=True)
class MergeRuns(Stage):
    """Joins consecutive plain messages of one role, but never the last user message, a pinned one or a note.

    It breaks the prompt cache at the first message that it joins.
    """

    name = "merge"

    def edits(self, view: View) -> list[Edit]:
        runs = (
            list(run)
            for kind, run in groupby(view.items, lambda i: i.kind)
            if kind in (ItemKind.USER, ItemKind.ASSISTANT)
        )
        return [
            Merge(group, "consecutive messages of one role")
            for run in runs
            if len(run) > 1
            for group in _mergeable(run, view)
            if len(group) > 1
        ]


def _mergeable(run: list[Item], view: View) -> list[list[Item]]:
    groups: list[list[Item]] = [[]]
    for item in run:
        message = item.head
        if item.position in view.protected or message.calls or message.media or message.reasoning or message.opaque:
            groups.append([])
        elif groups[-1] and not _belong_together(groups[-1][0], item):
            groups.append([item])
        else:
            groups[-1].append(item)
    return groups


def _belong_together(first: Item, later: Item) -> bool:
    start, end = first.head.log.timestamp, later.head.log.timestamp
    close = start is None or end is None or end - start < _SAME_SITTING
    return close and first.head.name == later.head.name and first.head.log.intent == later.head.log.intent
