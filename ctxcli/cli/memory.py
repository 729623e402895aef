"""`ctx memory`: see and erase what is stored about a user."""

from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from ctxcli.cli.command import AsJson, MemoryPlace, UserId, command
from ctxcli.cli.output import print_json, tell, warn
from ctxcli.core.errors import CtxError, Status
from ctxcli.report.figures import printable

if TYPE_CHECKING:
    from ctxcli.memory import Store

memory = typer.Typer(no_args_is_help=True, rich_markup_mode=None)


@memory.callback()
def _group() -> None:
    """See or erase what is remembered about a user.

    \b
    Examples:
      ctx memory show --memory memory.db --user alice
      ctx memory forget --memory memory.db --user alice
    """


@memory.command("show")
@command
def show(place: MemoryPlace = None, user: UserId = None, as_json: AsJson = False) -> None:
    """Show a user's facts, summaries and cached model replies.

    \b
    Examples:
      ctx memory show --memory memory.db --user alice
      ctx memory show --memory redis://localhost --user alice --json | jq .facts
    """
    from ctxcli.memory import open_store, users

    place, user = _required(place, user)
    store = open_store(place)
    _check_exists(store)
    shown = users.show(store, user)
    if as_json:
        print_json(shown)
    elif shown["facts"] or shown["summaries"] or shown["cached_replies"]:
        _print(shown["facts"], shown["summaries"], shown["cached_replies"])
    else:
        tell(f"nothing is stored for user {user!r}")


@memory.command("forget")
@command
def forget(place: MemoryPlace = None, user: UserId = None) -> None:
    """Erase a user from the store and from the local cache.

    \b
    Examples:
      ctx memory forget --memory memory.db --user alice
    """
    from ctxcli.memory import open_store, users

    place, user = _required(place, user)
    store = open_store(place)
    facts, summaries, cached = users.forget(store, user).values()
    _check_exists(store)
    if facts == summaries == cached == 0:
        warn(f"nothing is stored for user {user!r}, so nothing was erased. Check the id: letter case matters.")
    else:
        found = "an unreadable record" if facts is None else f"facts: {facts}, summaries: {summaries}"
        tell(f"erased user {user!r} ({found}, cached replies: {cached})")


def _required(place: str | None, user: str | None) -> tuple[str, str]:
    if not place or not user:
        raise CtxError("name the store and the user", hint="Pass --memory PLACE --user ID.")
    return place, user


def _check_exists(store: "Store") -> None:
    """A mistyped path must not look like a user who has been erased."""
    place = store.backend.place
    if "://" not in place and not Path(place).exists():
        raise CtxError("there is no memory store here", place, "Check the path.", Status.SERVICE_FAILED)


def _print(facts: list[dict[str, Any]], summaries: list[dict[str, Any]], cached: list[str]) -> None:
    from ctxcli.report.terminal import console, table

    sections: dict[tuple[str, ...], list[tuple[str, ...]]] = {
        ("Speaker", "Fact", "Said", "Expires"): [
            (f["speaker"] or "", f["sentence"] or f"{f['label']}: {f['value']}", f["said"], f["expires"]) for f in facts
        ],
        ("Summary", "Said", "Expires"): [(s["text"], s["said"], s["expires"]) for s in summaries],
        ("Cached model reply",): [(text,) for text in cached],
    }
    screen = console()
    for number, (headings, rows) in enumerate(section for section in sections.items() if section[1]):
        shown = table(*headings)
        for row, _ in groupby(rows):  # a sentence with several values is shown once
            shown.add_row(*map(printable, row))
        if number:
            screen.print()
        screen.print(shown)
