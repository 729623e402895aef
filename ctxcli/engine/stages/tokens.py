from dataclasses import dataclass

from ctxcli.engine.backstop import BACKSTOP, oldest_first
from ctxcli.engine.edits import Edit
from ctxcli.engine.stage import Stage
from ctxcli.engine.view import View


@dataclass(frozen=True)
class Tokens(Stage):
    """Drops the oldest whole exchanges until the request fits; inside one long agent turn, the oldest steps. Recent
    messages are shortened before they are dropped, and summaries go last. Every strategy ends with it.

    It moves the start of the history, so it breaks the prompt cache whenever it acts.
    """

    name = BACKSTOP

    def edits(self, view: View) -> list[Edit]:
        return oldest_first(view)
