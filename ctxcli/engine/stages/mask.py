from dataclasses import dataclass

from ctxcli.core.markers import MASKED
from ctxcli.engine.agent.signals import MARKER_TOKENS
from ctxcli.engine.edits import Drop, Edit, Shorten
from ctxcli.engine.items import Item, is_failure
from ctxcli.engine.notes.machine_output import identifiers
from ctxcli.engine.squeeze import LONG
from ctxcli.engine.stage import Stage, option
from ctxcli.engine.view import View


@dataclass(frozen=True)
class Mask(Stage):
    """Replaces old tool results with a marker that says what was there, and keeps the latest few. It also knows
    agents that log their observations as user messages.

    It breaks the prompt cache at each newly masked result.
    """

    name = "mask"
    keep: int = option(3, "latest tool steps whose results stay whole")
    values: int = option(6, "identifiers that a marker repeats from its result")
    exclude_tools: tuple[str, ...] = option((), "tools whose results stay whole")
    clear_inputs: bool = option(False, "drop an old step whole if its calls have long arguments")
    as_needed: bool = option(False, "stop, oldest first, as soon as the request fits")

    def edits(self, view: View) -> list[Edit]:
        steps = [item for item in view.dialogue if item.outputs]
        edits: list[Edit] = []
        excess, excluded = view.excess, {name.lower() for name in self.exclude_tools}
        for item in steps[: max(0, len(steps) - self.keep)]:
            if self.as_needed and excess <= 0:
                break
            spared = any(call.name.lower() in excluded for call in item.head.calls)
            if self.clear_inputs and not spared and any(view.memo.count(c.arguments) > LONG for c in item.head.calls):
                edits.append(Drop([item], "an old call with long arguments"))
                excess -= item.tokens
                continue
            for index in item.outputs:
                call = item.step.call_of(item.step.messages[index])
                if call and call.name.lower() in excluded:
                    continue
                if edit := masked(view, item, index, self.values, "an old tool result"):
                    edits.append(edit)
                    excess -= item.sizes[index] - MARKER_TOKENS
        return edits


def masked(view: View, item: Item, index: int, values: int, reason: str) -> Shorten | None:
    message = item.step.messages[index]
    if item.sizes[index] <= MARKER_TOKENS or message.text.startswith(MASKED):
        return None
    if not view.can_shorten(item, index):
        return None
    ref = view.history.reference(message.as_read.text)
    return Shorten(item, index, view.memo.once(_marker, item, index, values, ref), reason, keep_media=False)


def _marker(item: Item, index: int, values: int, ref: str) -> str:
    """The call stands just before it, so the shortest marker, which repeats no values, leaves out the tool's name."""
    message = item.step.messages[index]
    text, call = message.as_read.text, item.step.call_of(message)
    what = "error" if is_failure(message) else "result" if call else "output"
    said = [f"{call.name} {what}", f"{item.sizes[index]} tokens"] if call and values else [what]
    said += [ref] if text else []
    kept = ", ".join(identifiers(text, values)) if values else ""
    return f"{MASKED} {', '.join(said)}{'; ' if kept else ''}{kept}]"
