"""What a request should still hold: the facts that the reply needed, and the user's own words."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, replace
from itertools import chain

from ctxcli.core.markers import note_kind
from ctxcli.core.transcript import Message, Step, is_turn
from ctxcli.engine.items import ItemKind, classify
from ctxcli.replaying.values import Spellings, atoms, edited_lines, holds, in_prose, plain, used_by, visible

Phrase = tuple[str, str]  # a value in the assistant's prose, and the role that first said it in that conversation

_SENTENCE_END = re.compile(r"[.!?]\s|[\n。！？]")
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+")
_WORDS_OF_A_MESSAGE = 200  # so that one pasted file does not outweigh all that the user typed


@dataclass(frozen=True, slots=True, eq=False)
class Fact:
    text: str
    places: Sequence[tuple[int, Message]] = ()  # each logged message that holds it, with the index of its step
    holders: frozenset[Step] = frozenset()  # those steps
    expected: bool = False  # the user asked for it

    def is_in(self, text: str) -> bool:
        return _loosely(self.text) in _loosely(text) if self.expected else holds(text, self.text)

    def said_before(self, index: int) -> bool:
        return bool(self.places) and self.places[0][0] < index


def _loosely(text: str) -> str:
    return " ".join(plain(text).casefold().split())


class Texts(dict[Message, str]):
    """What can be read in each message, worked out once."""

    def __missing__(self, message: Message) -> str:
        text = self[message] = visible(message)
        return text


class NeededFacts:
    """Values that a reply used, and that only earlier messages of its context supplied."""

    def __init__(self, steps: Sequence[Step], texts: Texts, boilerplate: Set[Phrase] = frozenset()) -> None:
        self._steps, self._texts, self._boilerplate = steps, texts, boilerplate
        self._facts: dict[str, Fact] = {}
        self._index: defaultdict[str, list[int]] = defaultdict(list)  # keeps a search from growing with the log
        for index, step in enumerate(steps):
            for atom in atoms("\n".join([texts[message] for message in step.messages])):
                self._index[atom].append(index)
        self.differs_from_version_1 = False  # which counted boilerplate, and did not count edited lines

    def each_turn(self) -> Iterator[list[Fact]]:
        """The facts that each reply needed."""
        prompt: list[Step] = []
        newest: list[Step] = []  # the last user message, and the newest tool step after it
        for index, step in enumerate(self._steps):
            head = step.head
            if is_turn(step):
                yield self._needed(index, (*prompt, *newest))
            if head.is_system and head.log.type is None:
                prompt.append(step)
            elif head.role == "user":
                newest = [step]
            elif head.calls:
                newest = [*(earlier for earlier in newest if not earlier.head.calls), step]

    def phrases(self) -> Iterator[Phrase]:
        """The values in the assistant's prose. Those that many conversations share are boilerplate."""
        for step in filter(is_turn, self._steps):
            values = chain.from_iterable(in_prose(step.head, self._index.keys()))
            yield from (_phrase(fact) for fact in map(self._fact, values) if fact.places)

    def expected(self, text: str) -> Fact:
        return self._located(Fact(text, expected=True), range(len(self._steps)))

    def _needed(self, index: int, supplied: Sequence[Step]) -> list[Fact]:
        def earlier(values: Sequence[Spellings]) -> list[Fact]:
            found = (fact for spellings in values for fact in self._earlier(spellings, index))
            return [fact for fact in dict.fromkeys(found) if fact.holders.isdisjoint(supplied)]

        reply = self._steps[index].head
        used = earlier(used_by(reply, self._index.keys()))
        # A value that the assistant passes to a tool is needed, however common it is.
        passed = plain("\n".join(call.arguments for call in reply.calls)) if self._boilerplate else ""
        own = [fact for fact in used if _phrase(fact) not in self._boilerplate or fact.is_in(passed)]
        needed = list(dict.fromkeys([*own, *earlier([(line,) for line in edited_lines(reply)])]))
        self.differs_from_version_1 |= needed != used
        return needed

    def _earlier(self, spellings: Spellings, index: int) -> list[Fact]:
        if (whole := self._fact(spellings[0])).said_before(index):
            return [whole]
        return [part for part in map(self._fact, spellings[1:]) if part.said_before(index)]

    def _fact(self, value: str) -> Fact:
        if value not in self._facts:
            candidates = (self._index.get(atom, []) for atom in atoms(value))
            self._facts[value] = self._located(Fact(value), min(candidates, key=len, default=[]))
        return self._facts[value]

    def _located(self, fact: Fact, indexes: Sequence[int]) -> Fact:
        steps, texts = self._steps, self._texts
        places = [(index, m) for index in indexes for m in steps[index].messages if fact.is_in(texts[m])]
        return replace(fact, places=places, holders=frozenset(steps[index] for index, _ in places))


def _phrase(fact: Fact) -> Phrase:
    return fact.text, fact.places[0][1].role


def step_kinds(steps: Sequence[Step]) -> list[ItemKind]:
    """Tells the user's words from a command's output that an agent logged as a user message."""
    return [
        classify(step, steps[i - 1] if i else None, i, (), note_kind(step.head)).kind for i, step in enumerate(steps)
    ]


class UserWords:
    """The user's words in one context, as distinct runs of three, so that a note which quotes them keeps them."""

    def __init__(self, steps: Sequence[Step], kinds: Sequence[ItemKind]) -> None:
        self._numbers: dict[tuple[str, ...], int] = {}  # of each run, in the order that they were first said
        self._said_in: list[Step] = []  # for each run
        self._before: list[int] = []  # for each step, how many runs came before it
        self._counts: defaultdict[Step, int] = defaultdict(int)
        self._in_line: dict[str, frozenset[int]] = {}
        self._steps = steps
        for step, kind in zip(steps, kinds, strict=True):
            self._before.append(len(self._said_in))
            for run in _runs(step.head.text, _WORDS_OF_A_MESSAGE) if kind is ItemKind.USER else ():
                if run not in self._numbers:
                    self._numbers[run] = len(self._said_in)
                    self._said_in.append(step)
                    self._counts[step] += 1

    def kept(self, index: int, sent: Set[Step], written: Set[Step]) -> tuple[int, int]:
        """How many runs the request before this reply held, and of how many. What was just said does not count.

        `written` are the steps of the request that ctx wrote or edited.
        """
        said = self._before[max(0, index - 1)]
        whole = sum(map(self._counts.__getitem__, (self._counts.keys() & sent) - {self._steps[index - 1]}))
        texts = (step.head.text for step in written if step.head.role != "assistant" or step.head.raw is None)
        quoted = frozenset[int]().union(*(self._runs_in(line) for text in texts for line in text.split("\n")))
        earlier = list(filter(said.__gt__, quoted))
        return whole + len(earlier) - sum(map(sent.__contains__, map(self._said_in.__getitem__, earlier))), said

    def _runs_in(self, line: str) -> frozenset[int]:
        if line not in self._in_line:
            self._in_line[line] = frozenset(self._numbers[run] for run in _runs(line) if run in self._numbers)
        return self._in_line[line]


def _runs(text: str, most_words: float = float("inf")) -> Iterator[tuple[str, ...]]:
    for sentence in _SENTENCE_END.split(text):
        words = _WORD.findall(sentence.casefold())[: int(min(most_words, len(sentence)))]
        yield from (tuple(words[start : start + 3]) for start in range(max(len(words) - 2, bool(words))))
        if (most_words := most_words - len(words)) <= 0:
            return
