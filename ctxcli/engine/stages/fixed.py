"""Stages that name a step of the engine itself, so that a strategy can list it."""

from dataclasses import dataclass

from ctxcli.engine.backstop import BACKSTOP, oldest_first
from ctxcli.engine.edits import Edit
from ctxcli.engine.ordering import ORDER
from ctxcli.engine.stage import Stage
from ctxcli.engine.view import View


@dataclass(frozen=True)
class Order(Stage):
    """Sorts by `timestamp`, and drops a message logged twice under one `id`. A call keeps its results."""

    name = ORDER


@dataclass(frozen=True)
class Pin(Stage):
    """Puts each --pin at the end of the system prompt and again at the very end of the request, since models read the
    middle worst. It joins any strategy when a pin or an --instruction is given.

    A changed pin changes the system prompt, and so breaks the prompt cache. An instruction does not.
    """

    name = "pin"


@dataclass(frozen=True)
class Tokens(Stage):
    """Drops the oldest whole exchanges until the request fits; inside one long agent turn, the oldest steps. Recent
    messages are shortened before they are dropped, and summaries go last. Every strategy ends with it.

    It moves the start of the history, so it breaks the prompt cache whenever it acts.
    """

    name = BACKSTOP

    def edits(self, view: View) -> list[Edit]:
        return oldest_first(view)
