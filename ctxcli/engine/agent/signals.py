"""Divides a coding run into the pieces that can be kept, and measures the signs that the agent will need each again.

A piece's value is its tokens times the exponential of its weighted signals. `benchmarks.retention` fits the weights.
"""

import math
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from itertools import chain
from pathlib import Path
from posixpath import basename

import orjson

from ctxcli.engine.agent.actions import Action, outdated, pointed_at
from ctxcli.engine.agent.passages import Passage, names_in, passage_of, split, telling_lines, words_in
from ctxcli.engine.agent.tools import replaced_text, unescaped
from ctxcli.engine.backstop import LONG
from ctxcli.engine.items import Item, ItemGroup, ItemKind, tokens_of
from ctxcli.engine.view import View, split_exchange

Signals = dict[str, float]
WEIGHTS_FILE = Path(__file__).with_name("weights.json")
_LATELY = 30  # calls
MARKER_TOKENS = 24  # about the size of a masked result, framing included


@cache
def weights() -> Signals:
    loaded: Signals = orjson.loads(WEIGHTS_FILE.read_bytes())
    return loaded


def value_per_token(signals: Mapping[str, float]) -> float:
    known = weights()
    return math.exp(sum([known.get(name, 0.0) * value for name, value in signals.items()]))


@dataclass(slots=True, eq=False)
class Piece:
    """A passage of a long message, or the frame of a step: its calls and its short messages, which stay whole."""

    passage: Passage
    signals: Signals = field(default_factory=dict)
    requires: list["Piece"] = field(default_factory=list)


@dataclass(frozen=True, slots=True, eq=False)
class LongMessage:
    item: Item
    index: int
    action: Action | None  # None for what the user or the agent said
    pieces: list[Piece]


@dataclass(frozen=True, slots=True, eq=False)
class AgentStep:
    """A user's message, or a reply with its results."""

    items: ItemGroup
    actions: list[Action]
    frame: Piece
    long_messages: list[LongMessage]
    pointed_at: list[Piece] = field(default_factory=list)  # of the earlier results to which its own only point

    @property
    def pieces(self) -> list[Piece]:
        return [self.frame, *(piece for message in self.long_messages for piece in message.pieces)]


def agent_steps(view: View) -> list[AgentStep]:
    """Return the steps of the view's dialogue in order, with the signals of all their pieces."""
    done: defaultdict[int, list[Action]] = defaultdict(list)
    for action in view.history.actions:
        done[action.position].append(action)
    groups = [group for opener, rest in map(split_exchange, view.exchanges) for group in (opener, *rest) if group]
    steps = [_step(view, group, [action for item in group for action in done[item.position]]) for group in groups]
    _link_pointers(steps, view.history.actions)
    _Measure(view, steps).newest_first()
    return steps


def _link_pointers(steps: list[AgentStep], done: list[Action]) -> None:
    holders = {action: step for step in steps for action in step.actions}
    for pointer, step in holders.items():
        if pointer.is_pointer and (earlier := pointed_at(done, pointer)) and (holder := holders.get(earlier)):
            passages = (piece for each in holder.long_messages if each.action is earlier for piece in each.pieces)
            step.pointed_at.extend([holder.frame, *passages])
            step.frame.requires += step.pointed_at


def _step(view: View, items: ItemGroup, actions: list[Action]) -> AgentStep:
    results = {(action.position, action.index): action for action in actions}
    long_messages, whole, tokens = [], [], tokens_of(items)
    for item in items:
        for index, (message, size) in enumerate(zip(item.step.messages, item.sizes, strict=True)):
            action = results.get((item.position, index))
            holds_call = bool(actions) and action is None
            if holds_call or size <= LONG or not view.can_shorten(item, index) or (message.media and not action):
                whole += [message.text, *(call.arguments for call in message.calls)]
                continue
            if message.media:
                passages: Iterable[Passage] = [view.memo.once(passage_of, message.text, size)]
            else:
                lasting = action.lasting if action and message is action.result else ()
                passages = view.memo.once(split, message.text, size, lasting)
            long_messages.append(LongMessage(item, index, action, list(map(Piece, passages))))
            tokens -= size - MARKER_TOKENS
    return AgentStep(items, actions, Piece(view.memo.once(_frame, tuple(whole), tokens)), long_messages)


def _frame(texts: tuple[str, ...], tokens: int) -> Passage:
    return passage_of(unescaped("\n".join(texts)), tokens)


class Focus:
    """What the agent is working on. An age is the number of calls that were made since."""

    def __init__(self, view: View) -> None:
        history = view.history
        self._positions = [action.position for action in history.actions]
        self.typed: dict[str, int] = {}  # the age at which the agent or the user last wrote each name
        self.spoken: dict[str, int] = {}  # the same, outside calls
        self.words: defaultdict[str, float] = defaultdict(float)  # how often and how lately they wrote each word
        for item in history.items:
            if item.kind in (ItemKind.USER, ItemKind.ASSISTANT) and item.head.role != "tool":
                (in_text, in_calls, words), age = view.memo.once(_typed, item), self.age(item.position)
                self.spoken.update(dict.fromkeys(in_text, age))
                self.typed.update(dict.fromkeys(in_text | in_calls, age))
                for word in words if age < _LATELY else ():
                    self.words[word] += recency(age) ** 2 / math.sqrt(len(words))
        self._used: dict[str, int] = {}
        self._changed: dict[str, int] = {}
        for action in history.actions:
            ages = dict.fromkeys(map(basename, action.use.files), self.age(action.position))
            self._used.update(ages)
            if action.use.changes_files:
                self._changed.update(ages)

    def age(self, position: int) -> int:
        return len(self._positions) - bisect_right(self._positions, position)

    def of_files(self, files: Iterable[str]) -> Signals:
        names = set(map(basename, files))
        if not names:
            return {}
        return {
            "file": 1,
            "file_used": 2 * max([recency(self._used.get(name)) for name in names]),
            "file_changed": 2 * max([recency(self._changed.get(name)) for name in names]),
            "file_spoken_of": 2 * max([recency(self.spoken.get(name)) for name in names]),
        }


def recency(age: int | None) -> float:
    """Return 1 for what has just happened, a half after ten calls, and 0 for what never has."""
    return 0.0 if age is None else 10 / (10 + age)


def _typed(item: Item) -> tuple[frozenset[str], frozenset[str], frozenset[str]]:
    """Return the names in a message's text, those in its calls, and the words of both."""
    text, arguments = item.head.text, unescaped("\n".join([call.arguments for call in item.head.calls]))
    return names_in(text), names_in(arguments), words_in(text) | words_in(arguments)


class _Measure:
    """Sets the signals of each piece. Many of them compare it with the later steps."""

    def __init__(self, view: View, steps: list[AgentStep]) -> None:
        self._view, self._steps, self._focus = view, steps, Focus(view)
        self._outdated = dict(outdated(view.history.actions))
        self._holders = Counter(name for step in steps for piece in step.pieces for name in piece.passage.names)
        passages = [piece.passage for step in steps for piece in step.pieces]
        spread = Counter(chain(*(passage.words & self._focus.words.keys() for passage in passages)))
        self._words = {word: self._focus.words[word] * math.log(len(passages) / n) ** 2 for word, n in spread.items()}
        held = (step for step in steps if step.items[0].position in view.protected)
        self._later_names = {name for step in held for name in step.frame.passage.names}
        for action in view.history.actions:  # the note names these for fewer tokens
            self._later_names |= view.memo.once(names_in, action.use.target.partition("\n")[0])
        self._later_lines: set[str] = set()
        self._replaced_by: dict[str, Piece] = {}  # for a line, the frame of a later edit that took it out

    def newest_first(self) -> None:
        for step in reversed(self._steps):
            position = step.items[-1].position
            age = self._focus.age(position)
            of_step = {"age": math.log1p(age), "new": 3 / (1 + age / 2)}
            self._frame(step, of_step)
            for message in reversed(step.long_messages):
                self._long_message(message, step.frame, of_step)
            for piece in step.pieces:
                self._later_lines |= piece.passage.lines
            for action in step.actions:
                if action.use.changes_files and not action.failed:
                    lines = self._view.memo.once(_replaced_lines, action.arguments)
                    self._replaced_by.update(dict.fromkeys(lines, step.frame))

    def _frame(self, step: AgentStep, of_step: Signals) -> None:
        kinds = {action.use.kind for action in step.actions}
        kind = next((kind for kind in ("write", "edit") if kind in kinds), "call" if kinds else "talk")
        files = self._focus.of_files(file for action in step.actions for file in action.use.files)
        own = {f"frame_{kind}": 1, "frame_size": math.log((step.frame.passage.tokens + 10) / 100)}
        self._set(step.frame, of_step | own | (files if kind != "call" else {}))

    def _long_message(self, message: LongMessage, frame: Piece, of_step: Signals) -> None:
        action, pieces = message.action, message.pieces
        kind = "talk" if not action else action.use.kind if action.use.kind in ("read", "search") else "output"
        shared = of_step | (self._focus.of_files(action.use.files) if action else {})
        shared |= {kind: 1, "outdated": action in self._outdated}
        for number, piece in enumerate(pieces):
            piece.requires.append(frame)
            self._set(piece, shared | {"at_start": number == 0, "at_end": number == len(pieces) - 1})
        topics = [0.0, *(piece.signals["topic"] for piece in pieces), 0.0]
        for number, piece in enumerate(pieces):
            piece.signals["topic_nearby"] = (topics[number] + topics[number + 2]) / 2

    def _set(self, piece: Piece, shared: Signals) -> None:
        passage, typed, holders = piece.passage, self._focus.typed, self._holders
        last_here = passage.names - self._later_names
        self._later_names |= last_here
        paths = [name for name in last_here if "/" in name]
        known = {name: recency(typed[name]) for name in passage.names if name in typed}

        def density(amount: float) -> float:
            return math.sqrt(20 * amount / (passage.tokens + 10))

        # "last" is for names that no later step has, "topic" and "words" for those that were lately written, and
        # "repeated" for lines that a later step has too.
        piece.signals = shared | {
            "last_names": density(len(last_here) - len(paths)),
            "last_paths": density(len(paths)),
            "last_typed": 2 * density(math.fsum([known[name] for name in last_here if name in known])),
            "last_common": density(math.fsum([math.log(holders[name]) for name in last_here])),
            "topic": 3 * density(math.fsum([worth / math.sqrt(holders[name]) for name, worth in known.items()])),
            "words": density(math.fsum([self._words.get(word, 0) for word in passage.words])) / 2,
            "lines": density(len(passage.lines)),
            "repeated": len(passage.lines & self._later_lines) / (len(passage.lines) + 1),
            "failures": density(passage.failures),
        }
        # Code is not shown as it once was without the edit that changed it.
        edits = [self._replaced_by[line] for line in sorted(passage.lines & self._replaced_by.keys())]
        piece.signals["edited_since"] = bool(edits)
        piece.requires += dict.fromkeys(edits)


def _replaced_lines(arguments: str) -> frozenset[str]:
    old, new = replaced_text(arguments)
    return telling_lines(old) - telling_lines(new)
