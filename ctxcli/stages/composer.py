"""Drafts a note on what has been removed from a view, within a number of tokens."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from operator import itemgetter

from ctxcli.markers import Note
from ctxcli.notes.changes import Changes, find_changes
from ctxcli.notes.digest import ESSENTIAL, digest_call, digest_entry, digest_output, digest_quote
from ctxcli.notes.entries import Candidate, Digest, Entry, Fact, Quote
from ctxcli.notes.layout import heading, parse, render
from ctxcli.notes.quoting import quote_of
from ctxcli.notes.selection import Offer, Selection, text_of
from ctxcli.stages.edits import AddNote, Edit
from ctxcli.stages.items import Item, Kind
from ctxcli.stages.view import View
from ctxcli.stages.workspace import Workspace

_OLDEST = 0.7  # what age leaves of a value's weight
_REPEATED = 0.25  # added to a value's weight for each further mention, up to `_MOST_REPEATS`
_MOST_REPEATS = 4
_OPENING_FACTS = 8  # what the user says first tends to hold for the whole conversation
_OPENING = 4.0
_OF_ONE_LABEL = 5  # more values than this under one label are a list of things discussed, and only its ends matter
_CHANGED = 12.0
_OWNER = 8.0
_FEW_NAMES = 2  # more are a list of options
_ESSENTIAL = 1.0  # worth per token that only the user's identifiers, contacts and rules reach


class Composer:
    def __init__(self, view: View, room: int, note: Note = Note.SUMMARY) -> None:
        self._view, self._room, self._note = view, room, note
        self._language = view.history.language
        self._heading = heading(note, self._language)
        visible = "\n".join([view.workspace.once(visible_text, item) for item in view.items])
        body = room - view.workspace.note_tokens(note, self._heading)
        # Estimates err a little either way, so a little too much is chosen and the least wanted is dropped.
        self.selection = Selection(body + body // 25, visible, view.workspace.count)

    def add_essentials(self, leave: int = 0) -> None:
        """The user's identifiers, contacts and rules, and whatever they changed."""
        offers, weights = self._offers
        self.selection.fill([offer for offer in offers if offer.candidate.entry.is_stated], weights, leave, _ESSENTIAL)
        weighty = {value for value, weight in weights.items() if weight >= _CHANGED}
        holding = [offer for offer in offers for value, _ in offer.candidate.values if value in weighty]
        self.selection.fill(holding, weights, leave, _ESSENTIAL)

    def add_facts(self, prose: Callable[[int], bool] = lambda position: True) -> None:
        """Fill the rest of the note. `prose` says whether a message may be quoted for more than its values."""
        self.add_essentials()
        offers, weights = self._offers
        self.selection.fill([offer for offer in offers if offer.candidate.values or prose(offer.order[0])], weights)

    def stated(self) -> list[tuple[int, Fact]]:
        """The user's own facts that still hold, each with the position at which it was said."""
        entries = ((offer.order[0], offer.candidate.entry) for offer in self._offers[0])
        facts = ((at, entry) for at, entry in entries if isinstance(entry, Fact) and not entry.tool)
        return [(at, fact) for at, fact in facts if fact.value not in self.changes.outdated]

    def values(self) -> list[str]:
        """The values of the facts chosen so far."""
        return [entry.value for _, entry in self.selection.chosen if isinstance(entry, Fact) and entry.value]

    def lines(self) -> list[str]:
        in_order = sorted(self.selection.chosen, key=lambda pair: pair[0])
        return render([self._marked(entry) for _, entry in in_order], self._language)

    def text(self, prose: str = "") -> str | None:
        chosen = self.selection.chosen
        workspace = self._view.workspace
        while chosen or prose:
            text = "\n".join(filter(None, [self._heading, prose, *self.lines()]))
            excess = workspace.note_tokens(self._note, text) - self._room
            if excess <= 0:
                return text
            if not chosen:
                break
            while chosen and excess > 0:
                excess -= max(2, workspace.count(text_of(chosen.pop()[1])))
        return None

    def edits(self, reason: str, prose: str = "") -> list[Edit]:
        text = self.text(prose)
        role = self._view.settings.summary_role if self._note is Note.SUMMARY else "user"
        return [AddNote(self._note, text, reason, role)] if text else []

    def _marked(self, entry: Entry) -> Entry:
        return self.changes.marked(entry, self._language) if self._note is Note.SUMMARY and self.changes.was else entry

    @cached_property
    def _removed(self) -> list[Item]:
        """An earlier summary comes first, whatever its position."""
        items = self._view.removed.values()
        return sorted(items, key=lambda item: -100 if item.note is Note.SUMMARY else item.position)

    @cached_property
    def changes(self) -> Changes:
        """A change in a message that is still there outdates a value in the note just as well."""
        view = self._view
        later = [item for item in view.dialogue if item.kind is Kind.USER and item.position not in view.removed]
        items = sorted([*self._removed, *later], key=lambda item: -100 if item.note else item.position)
        return find_changes(digest.statements for item in items for digest in self._digests(item) if digest.statements)

    def _digests(self, item: Item) -> tuple[Digest, ...]:
        return self._view.workspace.once(_digests, item, self._view.settings.anchors)

    @cached_property
    def _offers(self) -> tuple[list[Offer], dict[str, float]]:
        workspace, anchors = self._view.workspace, self._view.settings.anchors
        offers: list[Offer] = []
        weights: dict[str, float] = {}
        mentions: dict[str, int] = {}
        for rank, item in enumerate(self._removed, 1):
            freshness = _OLDEST + (1 - _OLDEST) * rank / len(self._removed)
            own, values = workspace.once(_priced, item, anchors, workspace)
            offers += own
            is_talk = not item.head.calls  # tools repeat values whether or not they matter
            for value, weight in values.items():
                weight *= freshness
                if value in weights:
                    mentions[value] = mentions.get(value, 0) + is_talk
                    if weight <= weights[value]:
                        continue
                weights[value] = weight
        for value, repeats in mentions.items():
            weights[value] *= 1 + _REPEATED * min(repeats, _MOST_REPEATS)
        for owner in self._owners():
            weights[owner] = max(weights.get(owner, 0.0), _OWNER)
        return self._with_opening(_without_long_lists(self._with_changes(offers, weights), weights), weights), weights

    def _owners(self) -> Iterator[str]:
        """The names last mentioned before each phone number or address that the assistant gave."""
        names: tuple[str, ...] = ()
        for item in self._removed:
            for digest in self._digests(item):
                if 0 < len(digest.names) <= _FEW_NAMES:
                    names = digest.names
                if digest.has_details:
                    yield from names

    def _with_changes(self, offers: list[Offer], weights: dict[str, float]) -> list[Offer]:
        changes = self.changes
        if not changes.was:
            return offers
        outdated = {}
        for index, offer in enumerate(offers):
            entry = offer.candidate.entry
            if isinstance(entry, Fact) and not entry.tool and entry.value in changes.outdated:
                outdated[index] = entry
        weights.update({value: 0.0 for value in changes.outdated if value in weights})
        weights.update({value: max(weights[value], _CHANGED) for value in changes.was if value in weights})
        offers = list(offers)
        for index, old in outdated.items():
            # The new value takes the old one's place and label, even if only a message that is still there gives it.
            new = next((value for value, was in changes.was.items() if was == old.value), None)
            fact = replace(old, value=new or old.value, was="")
            weights[fact.value] = max(weights.get(fact.value, 0.0), ESSENTIAL) if new else 0.0
            tokens = 2 * offers[index].tokens
            offers[index] = Offer(offers[index].order, Candidate(fact, ((fact.value, ESSENTIAL),)), tokens)
        return offers

    def _with_opening(self, offers: list[Offer], weights: dict[str, float]) -> list[Offer]:
        """Favour the first facts that the user gave, and the words in which they first said what they want."""
        first: dict[str, None] = {}
        opening_words = 0
        for index, offer in enumerate(offers):
            entry = offer.candidate.entry
            if isinstance(entry, Fact) and not entry.tool:
                first[entry.value] = None
                if len(first) == _OPENING_FACTS:
                    break
            elif isinstance(entry, Quote) and entry.role == "user" and opening_words < 4:
                opening_words += 1
                offers[index] = replace(offer, scale=_OPENING)
        for value in first:
            weights[value] *= _OPENING
        return offers


def _without_long_lists(offers: list[Offer], weights: dict[str, float]) -> list[Offer]:
    by_label: dict[str, dict[str, None]] = {}
    for offer in offers:
        if isinstance(entry := offer.candidate.entry, Fact) and entry.is_stated and entry.kind == "id":
            by_label.setdefault(entry.label, {})[entry.value] = None
    middle = {value for values in by_label.values() for value in list(values)[2 : 2 - _OF_ONE_LABEL]}
    if not middle:
        return offers
    weights.update({value: weights[value] / 10 for value in middle})
    return [o for o in offers if not (isinstance(e := o.candidate.entry, Fact) and e.is_stated and e.value in middle)]


def visible_text(item: Item) -> str:
    return "\n".join([*(message.text for message in item.step.messages), *(c.arguments for c in item.head.calls)])


def _digests(item: Item, anchors: tuple[str, ...]) -> tuple[Digest, ...]:
    return tuple(digests_of(item, anchors))


def digests_of(item: Item, anchors: tuple[str, ...]) -> Iterator[Digest]:
    head = item.head
    if item.note in (Note.SUMMARY, Note.RECALL):
        yield from (digest_entry(entry, anchors) for entry in parse(head.text))
    elif item.kind is Kind.OBSERVATION:
        yield digest_output("output", head.text, anchors)
    elif item.kind in (Kind.USER, Kind.ASSISTANT) and not item.step.is_orphan:
        yield digest_quote(quote_of(head), anchors)
        for call in head.calls:
            tool, digest = digest_call(call, anchors)
            yield digest
            yield from (digest_output(tool, r.text, anchors) for r in item.step.results if r.call_id == call.id)


def _priced(item: Item, anchors: tuple[str, ...], workspace: Workspace) -> tuple[list[Offer], dict[str, float]]:
    """The item's candidates with their tokens, and the weight of each value in it."""
    candidates = [c for digest in workspace.once(_digests, item, anchors) for c in digest.candidates]
    sizes = workspace.meter.texts([text_of(candidate.entry) for candidate in candidates])
    position = -100 if item.note is Note.SUMMARY else item.position
    offers = [Offer((position, n), c, size) for n, (c, size) in enumerate(zip(candidates, sizes, strict=True))]
    return offers, dict(sorted((pair for candidate in candidates for pair in candidate.values), key=itemgetter(1)))
