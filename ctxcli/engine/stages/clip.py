from dataclasses import dataclass

from ctxcli.engine.edits import Edit
from ctxcli.engine.squeeze import LONG, long_slots, shortened, squeeze
from ctxcli.engine.stage import Stage, option
from ctxcli.engine.view import View


@dataclass(frozen=True)
class Clip(Stage):
    """Shortens oversized messages, keeping head and tail. JSON stays valid and keeps its shape, and logs keep their
    error lines.

    It breaks the prompt cache at each newly shortened message.
    """

    name = "clip"
    max_tokens: int = option(2000, "tokens above which a message is oversized", least=LONG)
    as_needed: bool = option(False, "shorten no more than it takes for the request to fit")

    def edits(self, view: View) -> list[Edit]:
        oversized = long_slots(view, view.dialogue, self.max_tokens)
        reason = f"longer than {self.max_tokens:,} tokens"
        if self.as_needed:
            return squeeze(view, oversized, view.excess, reason, floor=self.max_tokens)
        return [shortened(view, slot.item, slot.index, self.max_tokens, reason) for slot in oversized]
