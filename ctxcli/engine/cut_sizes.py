"""The economics of a stable cut: how deep to cut, and when that pays. Prices are in units of one plain input token."""

import math
from dataclasses import dataclass
from itertools import islice

from ctxcli.engine.history import History
from ctxcli.engine.items import tokens_of
from ctxcli.engine.settings import Settings
from ctxcli.engine.view import oversize
from ctxcli.pricing import Model
from ctxcli.pricing.cache import rule_for

_MOST_THAT_STAYS = 0.5  # of the room; any more, and cuts would follow each other closely
_CODING_RUN_STAYS = 0.3, 0.45  # of the room: the least and the most that may stay, as files can be read again
_LEAST_FREED = 12_000  # tokens, within those bounds; a short run ends before a smaller cut has paid
_MOST_WHEN_TIGHT = 0.85
_NOTE, _NOTE_FOR_AGENTS, _MOST_FOR_NOTE = 400, 700, 0.75  # on a tight budget, a note needs more than the low mark
_MOST_FOR_INSTRUCTIONS = 0.6
_ROOM_PER_LASTING_TOKEN = 2  # a rule or a report comes with its call, and may take only part of the room
_LARGE_STEP = 1.25  # times the average
_REACH = 10_000  # tokens; how far back an agent's needs go
_LEAST_WITHOUT_A_BUDGET = 8000  # tokens; to cut below this saves little, and loses much


@dataclass(frozen=True)
class CutSizes:
    model: Model
    settings: Settings

    def prices(self, history: History) -> tuple[float, float]:
        """The price of reading a token from the cache, and of writing one to it."""
        read, write, long_write = self.model.cache_ratios
        return read, long_write if history.envelope.cache_long_lived else write

    def target(self, history: History, high: int) -> int:
        """The size to cut to, where requests may grow to `high`. However much must stay, the rest gets some room."""
        totals = history.totals
        prompt = history.overhead + totals.fixed
        staying = _must_stay(history) + tokens_of(history.pointed_at)
        room, low = max(0, high - staying), self._low_mark(history, high - prompt)
        least = low * room / max(1, high - prompt) / 2
        if self.settings.pipeline.writer:
            least = max(least, min(_NOTE_FOR_AGENTS if history.is_agent_run else _NOTE, _MOST_FOR_NOTE * room))
        if history.is_agent_run:
            lasting = min(_ROOM_PER_LASTING_TOKEN * totals.lasting, low)
            instructions = min(self._instructions(history) + lasting, _MOST_FOR_INSTRUCTIONS * room)
            least = min(least + instructions, _MOST_WHEN_TIGHT * room)
            # Where it can, a cut leaves room for the next step, or every request would be cut.
            if (beside_a_step := room - _LARGE_STEP * history.growth) > max(instructions, room / 4):
                least = min(least, beside_a_step)
        return int(min(high, max(prompt + low, staying + least)))

    def planned(self, history: History, high: int) -> int:
        """The most that a cut to the target can leave. It is known without making the cut."""
        step = history.totals.tool_step
        return max(_must_stay(history), self.target(history, high) + oversize([step] if step else [], high))

    def _instructions(self, history: History) -> int:
        """The tokens of the user's earlier messages that an agent needs: its task, or all of them on a coding run."""
        totals = history.totals
        if history.is_coding_run:
            return totals.said - (totals.question.tokens if totals.question and totals.question.is_users else 0)
        task = next((item for item in islice(history.logged, history.length) if item.is_users), None)
        return task.tokens if task and task is not totals.question else 0

    def _low_mark(self, history: History, room: int) -> float:
        """The tokens of history that a cut leaves, out of `room`."""
        growth, (read, write) = history.growth, self.prices(history)
        # Growing from L to H takes (H - L) / growth requests, which read (H - L) / 2 fewer tokens on average than at
        # H. The low mark is the largest L at which that saving pays for writing L to the cache again.
        ratio = growth * max(0.0, write - read) / read
        most = _MOST_THAT_STAYS * room
        if history.is_coding_run:
            least, most = (share * room for share in _CODING_RUN_STAYS)
            most = min(most, max(least, room - _LEAST_FREED))
        low = min(room + ratio - math.sqrt(max(0.0, ratio * (ratio + 2 * room))), most)
        if self.settings.max_tokens != "auto":
            return low
        if history.is_agent_run:
            # Keeping L tokens costs read * L at each request. A miss costs about the write of one step, and its chance
            # falls as _REACH / L. The sum of the two is least at this L.
            worth_keeping = math.sqrt(_REACH * growth * write / read)
        else:  # a turn is worth keeping until its reads have cost as much as writing it
            worth_keeping = growth * (write / read + self.settings.min_messages / 2)
        return min(low, max(_LEAST_WITHOUT_A_BUDGET, worth_keeping))

    def has_expired(self, history: History) -> bool:
        """Whether the pause before this request was so long that the provider's cache is gone, and a cut is free."""
        earlier = (history.logged[position].head for position in reversed(range(history.length)))
        reply = next((message.log for message in earlier if message.role == "assistant"), None)
        asked = history.logged[history.length - 1].step.messages[-1].log.timestamp
        if asked is None or reply is None or reply.timestamp is None:
            return False
        rule = rule_for(self.model, history.envelope)
        is_long_lived = history.envelope.cache_long_lived or bool(reply.usage and reply.usage.cache_write_long)
        return asked - reply.timestamp > ((is_long_lived and rule.long_lifetime) or rule.lifetime)


def _must_stay(history: History) -> int:
    """The tokens of the request that no cut can remove."""
    totals, meter = history.totals, history.memo.meter
    newest = {item for item in (totals.question, totals.tool_step, history.opening_thought) if item and not item.fixed}
    return history.overhead + totals.fixed + sum(item.tokens + meter.current_turn_extra(item.step) for item in newest)
