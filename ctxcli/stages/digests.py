"""What each item of a conversation offers a note."""

from collections.abc import Iterator

from ctxcli.markers import Note
from ctxcli.notes.digest import digest_call, digest_entry, digest_output, digest_quote
from ctxcli.notes.entries import Digest
from ctxcli.notes.layout import parse
from ctxcli.notes.quoting import quote_of
from ctxcli.stages.items import Item, Kind


def digests_of(item: Item, anchors: tuple[str, ...]) -> tuple[Digest, ...]:
    return tuple(_digests(item, anchors))


def _digests(item: Item, anchors: tuple[str, ...]) -> Iterator[Digest]:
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
