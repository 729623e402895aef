from dataclasses import dataclass
from itertools import takewhile

from ctxcli.engine.agent.actions import is_coding_run
from ctxcli.engine.edits import Edit, Hold
from ctxcli.engine.items import ItemKind
from ctxcli.engine.stage import Stage
from ctxcli.engine.view import View

_OPENING_MESSAGES = 3


@dataclass(frozen=True)
class KeepTask(Stage):
    """Holds an agent's first instruction, which is its task, and its latest. It joins every strategy."""

    name = "task"

    def prepare(self, view: View) -> list[Edit]:
        if not view.history.is_agent_run:
            return []
        # An application may send messages of its own ahead of the task, and a user may greet before giving it.
        talk = list(takewhile(lambda item: not item.outputs, view.history.items))
        opening = takewhile(lambda item: item.kind is not ItemKind.ASSISTANT, talk)
        wanted = {item.position for item in (talk if is_coding_run(view) else opening)}
        users = [item for item in view.items if item.kind is ItemKind.USER]
        first = [item for item in users if item.position in wanted] or users[:1]
        return [Hold([*first[-1:], *users[-1:], *first[:_OPENING_MESSAGES]])]
