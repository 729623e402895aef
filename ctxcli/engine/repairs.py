"""What a request needs after a cut, for its provider to accept it. A new rule is a function in `REPAIRS`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from ctxcli import formats
from ctxcli.core.envelope import Demands, Envelope
from ctxcli.core.transcript import Step, Transcript
from ctxcli.engine.apply import with_message
from ctxcli.engine.changes import Change, ChangeLog
from ctxcli.engine.items import Item
from ctxcli.engine.settings import Settings
from ctxcli.engine.turn_order import with_gaps_filled, with_notes_in_place
from ctxcli.engine.view import View
from ctxcli.pricing import Model
from ctxcli.tokens.meter import Meter


@dataclass(frozen=True)
class Rules:
    """What the provider demands of a request that has been cut."""

    transcript: Transcript  # for its format and settings; its steps are not kept up to date
    demands: Demands
    binds_thinking: bool

    @classmethod
    def of(cls, transcript: Transcript, model: Model, options: Settings) -> "Rules":
        demands = transcript.envelope.demands.for_model(model.name, options.alternate)
        return cls(replace(transcript, steps=()), demands, model.binds_thinking)

    @property
    def envelope(self) -> Envelope:
        return self.transcript.envelope

    def tokens_as_written(self, steps: Sequence[Step], meter: Meter) -> int:
        """A format with a top-level system field may move a later system message into it, which changes the count."""
        if not self.demands.system_on_top or {"system", "developer"}.isdisjoint(
            [s.messages[0].role for s in steps[1:]]
        ):
            return meter.request(steps)
        return meter.request(formats.read_value(formats.write(self.transcript, steps, "request")).steps)


def _with_links_restored(view: View, rules: Rules, changelog: ChangeLog) -> View:
    """A stable cut may have had no room for a call that awaited its result. The call comes back with that."""
    if not (linked := [item for item in view.items if item.links]):
        return view
    kept, items = {item.position for item in view.items}, list(view.items)
    needed = replace(view, items=tuple(view.history.items)).with_linked(linked)
    for item in (item for item in needed if item.position not in kept):
        later = (index for index, other in enumerate(items) if other.position > item.position)
        items.insert(next(later, len(items)), item)
        reason = "brought back, as a later message refers to it"
        changelog.changes.append(Change("repair", "repaired", item.step.messages, -item.tokens, reason))
    return view if len(items) == len(view.items) else replace(view, items=tuple(items))


def _in_valid_order(view: View, rules: Rules, changelog: ChangeLog) -> View:
    return with_gaps_filled(with_notes_in_place(view), rules.demands, changelog)


def _without_stale_thinking(view: View, rules: Rules, changelog: ChangeLog) -> View:
    """Some models bind a thinking block to all that came before it, so every one after the first edit must go."""
    if not rules.binds_thinking or rules.envelope.drops_stale_thinking or not rules.demands.signed_thinking:
        return view
    if not any(item.step.messages[0].reasoning for item in view.items):
        return view
    logged = view.history.items
    same = (index < len(logged) and _is_as_logged(item, logged[index]) for index, item in enumerate(view.items))
    first_edit = next((index for index, unchanged in enumerate(same) if not unchanged), len(view.items))
    items = list(view.items[:first_edit])
    for item in view.items[first_edit:]:
        head = item.head
        if head.reasoning:
            bare = with_message(view, item, 0, head.edited(reasoning=()))
            reason = "its thinking was bound to messages that have changed"
            changelog.changes.append(Change("repair", "repaired", [head], sum(item.sizes) - sum(bare.sizes), reason))
            if item is view.items[-1] and head.calls:
                changelog.warnings.append(
                    "removed thinking in the middle of a tool loop, which the cut had made invalid"
                )
            if not (head.texts or head.calls or head.opaque):
                continue
            item = bare
        items.append(item)
    return _in_valid_order(replace(view, items=tuple(items)), rules, changelog)


def _is_as_logged(item: Item, logged: Item) -> bool:
    if item.position != logged.position:
        return [m.texts for m in item.step.messages] == [
            m.texts for m in logged.step.messages
        ] and item.note is not None
    return item.step is logged.step and all(m.original is None and m.raw is not None for m in item.step.messages)


# Each is run in turn on the finished request. Where they add tokens, more is removed and they are run afresh.
REPAIRS: tuple[Callable[[View, Rules, ChangeLog], View], ...] = (
    _with_links_restored,
    _in_valid_order,
    _without_stale_thinking,
)
