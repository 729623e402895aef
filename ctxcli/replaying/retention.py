"""What a request should still hold: the facts that the reply needed, and the user's own words."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, replace
from operator import countOf

from ctxcli.core.markers import note_kind
from ctxcli.core.transcript import Message, Step, is_turn
from ctxcli.engine.items import ItemKind, classify
from ctxcli.replaying import values
from ctxcli.replaying.values import Spellings, atoms, holds, plain, sentences, word_triples

_WORDS_OF_A_MESSAGE = 200  # so that one pasted file does not outweigh all that the user typed
_TYPED = 1000  # characters; a longer message was pasted
_SELDOM = 3  # earlier messages; a word in more is the topic, and no detail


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
        text = self[message] = values.visible(message)
        return text


class FactFinder:
    """Finds what each reply of one context took from its earlier messages, and from nowhere else."""

    def __init__(self, steps: Sequence[Step], texts: Texts) -> None:
        self._steps, self._texts, self.kinds = steps, texts, step_kinds(steps)
        self._facts: dict[str, Fact] = {}
        self._index: defaultdict[str, list[int]] = defaultdict(list)  # keeps a search from growing with the log
        for index, step in enumerate(steps):
            for atom in atoms("\n".join([texts[message] for message in step.messages])):
                self._index[atom].append(index)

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

    def acts(self, index: int) -> bool:
        """Whether the reply at this index runs a tool or a command."""
        return bool(self._steps[index].head.calls) or ItemKind.OBSERVATION in self.kinds[index + 1 : index + 2]

    def expected(self, text: str) -> Fact:
        return self._located(Fact(text, expected=True), range(len(self._steps)))

    def _needed(self, index: int, supplied: Sequence[Step]) -> list[Fact]:
        reply = self._steps[index].head
        used = [*values.used_by(reply, self._index.keys()), *((line,) for line in values.edited_lines(reply))]
        found = (fact for spellings in used for fact in self._earlier(spellings, index))
        needed = [fact for fact in dict.fromkeys(found) if fact.holders.isdisjoint(supplied)]
        if self.acts(index):
            return needed
        needed = [fact for fact in needed if not _recurs_by_chance(fact, index)]
        for sentence in sentences(plain(reply.text)):
            details = self._users_details(sentence, index, supplied, needed)
            needed += [fact for fact in details if not any(fact.text in other.text for other in needed)]
        return needed

    def _users_details(self, sentence: str, index: int, supplied: Sequence[Step], needed: list[Fact]) -> list[Fact]:
        """The quantities and ordinary words that this sentence of a reply takes from the user.

        One word alone recurs by chance. It counts beside a needed value, or beside another from the same sentence.
        A word from the sentence that gave the value only labels it, as "order" does.
        """

        def from_user(candidates: Iterable[str]) -> list[Fact]:
            facts = [self._fact(text) for text in dict.fromkeys(candidates) if self._is_users_detail(text, index)]
            return [fact for fact in facts if fact.said_before(index) and fact.holders.isdisjoint(supplied)]

        quantities, words = from_user(values.small_quantities(sentence)), from_user(values.content_words(sentence))
        beside = [fact for fact in (*needed, *quantities) if fact.text in sentence]
        labels = {self._first_sentence(fact) for fact in beside} if words else set()
        sources = {fact: source for fact in words if (source := self._first_sentence(fact)) not in labels}
        words = [fact for fact, source in sources.items() if beside or countOf(sources.values(), source) > 1]
        words = [fact for fact in words if not any(fact.text in other.text for other in quantities)]
        phrases: list[Fact] = []
        for word in words:  # neighbours that the user also said together are one fact
            joined = [phrases[-1].text + space + word.text for space in (" ", "")] if phrases else []
            if whole := from_user([text for text in joined if text in sentence]):
                phrases[-1] = whole[0]
            else:
                phrases.append(word)
        return quantities + phrases

    def _first_sentence(self, fact: Fact) -> str:
        return next((one for one in sentences(self._texts[fact.places[0][1]]) if fact.text in one), fact.text)

    def _is_users_detail(self, text: str, index: int) -> bool:
        """Whether the user typed this before anyone else had it, and it has seldom come up since."""
        if len(candidates := self._candidates(text)) > _SELDOM and text in self._index:  # spares a long search
            return bisect_left(candidates, index) <= _SELDOM and self._is_typed(candidates[0])
        places = [at for at, _ in self._fact(text).places]
        return 0 < bisect_left(places, index) <= _SELDOM and self._is_typed(places[0])

    def _is_typed(self, index: int) -> bool:
        return self.kinds[index] is ItemKind.USER and len(self._steps[index].head.text) <= _TYPED

    def _earlier(self, spellings: Spellings, index: int) -> list[Fact]:
        if (whole := self._fact(spellings[0])).said_before(index):
            return [whole]
        return [part for part in map(self._fact, spellings[1:]) if part.said_before(index)]

    def _fact(self, value: str) -> Fact:
        if value not in self._facts:
            self._facts[value] = self._located(Fact(value), self._candidates(value))
        return self._facts[value]

    def _candidates(self, value: str) -> list[int]:
        """The indexes of the steps that may hold the value."""
        return min((self._index.get(atom, []) for atom in atoms(value)), key=len, default=[])

    def _located(self, fact: Fact, indexes: Sequence[int]) -> Fact:
        steps, texts = self._steps, self._texts
        places = [(index, m) for index in indexes for m in steps[index].messages if fact.is_in(texts[m])]
        return replace(fact, places=places, holders=frozenset(steps[index] for index, _ in places))


def _recurs_by_chance(fact: Fact, index: int) -> bool:
    """Whether it is a short or round value, such as 4G or 3000, that only the assistant's own talk had before."""
    is_own = all(message.role == "assistant" and not message.calls for at, message in fact.places if at < index)
    return is_own and fact.text.isascii() and len(fact.text.replace(".", "").strip("0")) <= 3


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
            for run in word_triples(step.head.text, _WORDS_OF_A_MESSAGE) if kind is ItemKind.USER else ():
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
            self._in_line[line] = frozenset(self._numbers[run] for run in word_triples(line) if run in self._numbers)
        return self._in_line[line]
