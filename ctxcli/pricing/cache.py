"""Simulates a provider's prompt cache: the input that each request reads from it, writes to it and pays in full."""

from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from itertools import takewhile
from operator import attrgetter
from typing import NamedTuple

from ctxcli.core.prefixes import shared_prefix
from ctxcli.core.transcript import Envelope, Message, Step, Transcript
from ctxcli.core.usage import Usage
from ctxcli.pricing.families import CacheRule, cache_rule
from ctxcli.pricing.model import Model

Measure = Callable[[Sequence[Step]], int]

_SENT = attrgetter("role", "texts", "calls", "call_id", "name", "media", "reasoning", "opaque")
_MOST_ENTRIES = 100_000  # past this, the older half is forgotten


class Block(NamedTuple):
    """One message of a request, as the cache sees it."""

    key: Hashable  # equal wherever the provider would be sent the same bytes
    tokens: int
    parts: int = 1  # its texts, calls and so on, each of which counts towards a breakpoint's look-back
    is_system: bool = False


def blocks_of(step: Step, sizes: Sequence[int]) -> list[Block]:
    """A block for each message of a step, given each one's tokens. The keys hold only within this process."""
    return [
        Block(hash(_SENT(message)), tokens, _parts(message), message.is_system)
        for message, tokens in zip(step.messages, sizes, strict=True)
    ]


class PromptCache:
    """One model's cache. Feed it requests in order, through either `send` or `send_sharing`."""

    def __init__(
        self,
        rule: CacheRule,
        long_lived: bool = False,
        marks_system: bool = False,
        marks_newest: bool = True,
        system_tokens: Callable[[], int] = int,
    ) -> None:
        """`marks_system` and `marks_newest` say where requests put their breakpoints, if the rule has any.

        `system_tokens` gives the size of the tools and the system prompt, which only `send_sharing` needs.
        """
        self.rule = rule
        self._long_lived = long_lived and rule.long_lifetime is not None
        self._lifetime = (rule.long_lifetime if long_lived else None) or rule.lifetime
        self._marks_system, self._marks_newest, self._system_tokens = marks_system, marks_newest, system_tokens
        self._prefixes = _Prefixes()
        self._entries: dict[int, tuple[float | None, int]] = {}  # by digest: its last use, and its framing tokens
        self._last_stored = 0
        self._last_at: float | None = None

    def send(
        self,
        blocks: Sequence[Block],
        total: int,
        at: float | None = None,
        tools: object = (),
        marks: Iterable[int] | None = None,
    ) -> Usage:
        """The input buckets of a request, which can be of any conversation.

        The tokens of `total` that are in no block are the tools and framing, which come first. Each of `marks` is a
        number of leading blocks that a breakpoint follows, in place of the breakpoint after the newest block.
        """
        rule, prefixes = self.rule, self._prefixes
        prefixes.update(tuple(blocks), tools)
        digests, tokens = prefixes.digests, prefixes.tokens
        framing, newest = total - tokens[-1], len(digests) - 1
        if rule.breakpoints:
            ends = {newest} if marks is None and self._marks_newest else set(marks or ())
            if self._marks_system:
                ends.add(len(list(takewhile(attrgetter("is_system"), blocks))))
            searched = [prefixes.looking_back(end, rule.look_back) for end in ends]
            written = [digests[end] for end in ends if framing + tokens[end] >= rule.minimum]
            stored = max((framing + tokens[end] for end in ends), default=0)
        else:
            searched, written, stored = [range(newest, -1, -1)], digests if total >= rule.minimum else [], total
        read, found = max((self._longest_entry(places, framing, at) for places in searched), default=(0, []))
        if len(self._entries) > _MOST_ENTRIES:
            self._entries = dict(
                sorted(self._entries.items(), key=lambda entry: entry[1][0] or 0)[_MOST_ENTRIES // 2 :]
            )
        self._entries.update(dict.fromkeys(found + written, (at, framing)))
        return self._buckets(total, read, stored)

    def marks_for(self, steps: Sequence[Step], sent_once: Sequence[int]) -> list[int] | None:
        """The `marks` of a trimmed request, as `formats.cache_marks` writes them around the notes at these indexes."""
        if not (sent_once and self._marks_newest and self.rule.breakpoints):
            return None
        ends = [sent_once[0]]
        if self.rule.automatic:  # the provider's own, at the very end
            ends.append(len(steps))
        elif any(step.results for step in steps[sent_once[0] :]):  # the next request of a tool loop has the same notes
            ends.append(len(steps) - (sent_once[-1] == len(steps) - 1))
        return [sum(len(step.messages) for step in steps[:end]) for end in ends]

    def send_sharing(self, shared: int, total: int, at: float | None = None, added: Iterable[Step] = ()) -> Usage:
        """The input buckets of a request whose first `shared` tokens are those of the last one, in constant time.

        `added` are the steps that it has beyond the last one.
        """
        rule, stored = self.rule, total
        read = 0 if self._expired(self._last_at, at) else min(shared, self._last_stored)
        if rule.breakpoints:
            parts = sum(_parts(message) for step in added for message in step.messages)
            if shared < self._last_stored or (rule.look_back and parts >= rule.look_back):
                system = self._system_tokens() if self._marks_system else 0
                read = system if system <= read else 0
            if not self._marks_newest:
                stored = min(total, self._system_tokens())
        self._last_stored, self._last_at = stored, self._last_at if at is None else at
        return self._buckets(total, read, stored)

    def clear(self) -> None:
        """Forgets every entry, as when the start of the prompt changes."""
        self._entries, self._last_stored = {}, 0

    def _longest_entry(self, places: range, framing: int, at: float | None) -> tuple[int, list[int]]:
        """The tokens and the digest of the first of these prefixes that the cache holds."""
        digests = self._prefixes.digests
        for place in places:
            if (entry := self._entries.get(digests[place])) and not self._expired(entry[0], at):
                return min(framing, entry[1]) + self._prefixes.tokens[place], [digests[place]]
        return 0, []

    def _expired(self, used_at: float | None, at: float | None) -> bool:
        return at is not None and used_at is not None and at - used_at > self._lifetime

    def _buckets(self, total: int, read: int, stored: int) -> Usage:
        rule = self.rule
        read = min(read, total) // rule.step * rule.step
        if read < rule.minimum:
            read = 0
        written = max(0, stored - read) if rule.breakpoints and stored >= rule.minimum else 0
        plain = total - read - written
        return Usage(plain, read, 0, written) if self._long_lived else Usage(plain, read, written)


class _Prefixes:
    """The digest, tokens and content parts of each prefix of the latest request, by its number of blocks."""

    def __init__(self) -> None:
        self.digests, self.tokens, self._parts = [0], [0], [0]
        self._blocks: tuple[Block, ...] = ()
        self._tools: object = ()

    def update(self, blocks: tuple[Block, ...], tools: object) -> None:
        """Works only on the blocks that follow those shared with the request before."""
        digests, tokens, parts = self.digests, self.tokens, self._parts
        same = shared_prefix(self._blocks, blocks)
        if tools is not self._tools and tools != self._tools:
            same, digests[0] = 0, hash(repr(tools)) if tools else 0
        self._blocks, self._tools = blocks, tools
        del digests[same + 1 :], tokens[same + 1 :], parts[same + 1 :]
        for block in blocks[same:]:
            digests.append(hash((digests[-1], block.key)))
            tokens.append(tokens[-1] + block.tokens)
            parts.append(parts[-1] + block.parts)

    def looking_back(self, end: int, parts: int | None) -> range:
        """The prefixes that a breakpoint checks, longest first."""
        first = bisect_left(self._parts, self._parts[end] - parts + 1) if parts else 0
        return range(end, first - 1, -1)


def _parts(message: Message) -> int:
    if message.role == "tool":
        return 1
    return len(message.texts) + len(message.calls) + len(message.media) + len(message.reasoning) + len(message.opaque)


def rule_for(model: Model, envelope: Envelope) -> CacheRule:
    """The model's cache rule, for requests with these settings."""
    return cache_rule(model.family, bool(envelope.cache_marks), envelope.cache_in_memory)


def cache_enabled(mode: str, model: Model, transcript: Transcript) -> bool:
    """Under "auto": whether the provider caches unasked, or the log shows that its caller asked."""
    if mode != "auto":
        return mode == "on"
    if model.tiers and model.tiers[0].cache_read is None:
        return False
    envelope, rule = transcript.envelope, cache_rule(model.family)
    if envelope.cache_marks or (rule.automatic and not envelope.cache_explicit and (rule.known or model.tiers)):
        return True
    return any(usage.plain_input < usage.input_tokens for usage in _recorded(transcript))


def cache_for(mode: str, model: Model, transcript: Transcript, measure: Measure | None = None) -> PromptCache | None:
    """An empty cache with the settings that the log asks for, or None where caching is off.

    `measure` gives the tokens of a request. Without it, `send_sharing` knows of no entry for the system prompt.
    """
    if not cache_enabled(mode, model, transcript):
        return None
    envelope, rule = transcript.envelope, rule_for(model, transcript.envelope)
    if not rule.breakpoints:
        return PromptCache(rule)
    long_lived = (
        envelope.cache_long_lived
        or sum(usage.cache_write_long - usage.cache_write for usage in _recorded(transcript)) > 0
    )
    unasked = rule.automatic and not envelope.cache_explicit
    # A log that does not show its marks is taken to have the usual two: the system prompt and the newest message.
    marks = envelope.cache_marks or (None if unasked else "both")
    marks_newest = unasked or marks != "system" or mode == "on"
    system = list(takewhile(lambda step: step.head.is_system, transcript.steps))
    system_tokens = partial(measure, system) if measure else int
    return PromptCache(rule, long_lived, marks in ("system", "both"), marks_newest, system_tokens)


def cache_warning(mode: str, model: Model) -> str | None:
    """A sentence for any report whose figures rest on simulating a cache that ctx does not know."""
    if mode == "off" or not model.tiers or not model.tiers[0].input:
        return None
    rule = cache_rule(model.family)
    if model.tiers[0].cache_read is None:
        if rule.known and not rule.automatic:
            return None
        return (
            f"the prompt cache of {model.name} is unknown, so repeated input is priced in full."
            " If it has one, give the model a cache_read_price in ctx.toml"
        )
    if rule.known:
        return None
    return (
        f"the cache rules of {model.name} are unknown, so its cache is assumed to be automatic,"
        f" to start at {rule.minimum:,} tokens and to last {rule.lifetime / 60:g} minutes"
    )


def caches_unasked(model: Model) -> bool:
    """Whether the model is known to have a cache that is always on, and a price for it."""
    rule = cache_rule(model.family)
    return bool(not model.assumed and rule.known and rule.automatic and model.tiers and model.tiers[0].cache_read)


def is_silent_on_cache(transcript: Transcript) -> bool:
    """Whether no usage says how much was cached, not even that nothing was. Coding agents always record it."""
    stated = (usage.stated_no_hit or usage.plain_input < usage.input_tokens for usage in _recorded(transcript))
    return not (transcript.agent or any(stated))


def _recorded(transcript: Transcript) -> list[Usage]:
    return [usage for steps in transcript.contexts for step in steps if (usage := step.head.log.usage)]
