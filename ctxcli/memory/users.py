"""Shows and erases everything kept about one user: their record in the store, and the model replies cached here."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from operator import itemgetter
from typing import Any

from ctxcli.core.errors import CtxError
from ctxcli.engine.notes.layout import Line, render
from ctxcli.engine.notes.memory import quoted_text, values_in
from ctxcli.memory.record import Fact, Record
from ctxcli.memory.store import Store
from ctxcli.redaction import redact


def show(store: Store, user: str) -> dict[str, Any]:
    """What `ctx memory show --json` prints: the user's `facts`, `summaries` and `cached_replies`, oldest first."""
    from ctxcli.llm import ReplyCache

    cached = [redact(reply.text) for reply in ReplyCache(user).replies() if reply.text]
    return {"user": user, **_listed(store.read(user)), "cached_replies": cached}


def forget(store: Store, user: str) -> dict[str, int | None]:
    """Erase the user. Returns how many `facts`, `summaries` and `cached_replies` went.

    The first two are None for a record that could not be read, which is erased all the same.
    """
    from ctxcli.llm import ReplyCache

    cached = ReplyCache(user).erase()  # first, so that a store that is down does not keep these too
    erased: dict[str, int | None] = {"facts": None, "summaries": None, "cached_replies": cached}
    with suppress(CtxError):
        erased |= {layer: len(rows) for layer, rows in _listed(store.read(user)).items()}
    store.forget(user)
    return erased


def _listed(record: Record) -> dict[str, list[dict[str, Any]]]:
    facts: list[dict[str, Any]] = []
    summaries: list[dict[str, Any]] = []
    for entry in (entry for entry in record.entries if entry.text):
        (facts if entry.kind == "fact" else summaries).append(entry.shown() | _dates(entry.at, entry.expires))
    for held in record.conversations:
        for fact in held.facts:
            rest = {"speaker": fact.quote.speaker, **_dates(fact.quote.at, fact.expires)}
            facts += [{"key": k, "label": k, "value": value, "sentence": s, **rest} for k, value, s in _values(fact)]
        if held.summary:
            text = render([Line(quote.speaker, quoted_text(quote)) for quote in held.summary], "en")
            summaries.append(
                {"conversation": held.id, "text": text, **_dates(held.summary[-1].at, held.summary_expires)}
            )
    return {"facts": sorted(facts, key=itemgetter("said")), "summaries": sorted(summaries, key=itemgetter("said"))}


def _values(fact: Fact) -> Iterator[tuple[str, str, str]]:
    """The kind, text and sentence of each value that the user gave. Every other sentence is a value in itself."""
    is_users = fact.quote.speaker == "user"
    for sentence in filter(None, map(str.strip, fact.quote.sentences)):
        found = [pair for pair in fact.anchors if pair[1] in sentence]
        if is_users:
            found += [value for value in values_in(sentence) if not any(value.text in text for _, text in found)]
        for kind, text in dict.fromkeys(found or [("remark" if is_users else "reply", sentence)]):
            # Where a Chinese address begins cannot be told.
            yield kind, sentence if kind == "address" and not text.isascii() else text, sentence


def _dates(said: float, expires: float) -> dict[str, str]:
    epoch = datetime.fromtimestamp(0, UTC)
    moments = {"said": said, "expires": expires}
    return {name: f"{epoch + timedelta(seconds=at):%Y-%m-%dT%H:%M:%SZ}" for name, at in moments.items()}
