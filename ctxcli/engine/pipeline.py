"""The stage loop: one pass of a strategy over a view."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ctxcli.core.markers import HEADINGS, Note
from ctxcli.engine.apply import apply
from ctxcli.engine.backstop import BACKSTOP, oldest_first
from ctxcli.engine.edits import AddNote, ChangeLog, Drop, Edit
from ctxcli.engine.notes.layout import Line, heading, render
from ctxcli.engine.stage import Stage, running
from ctxcli.engine.view import View

if TYPE_CHECKING:
    from ctxcli.engine.stages.docs import Docs


@dataclass(frozen=True)
class Pipeline:
    """A strategy's stages under the user's settings, sorted by when they run."""

    stages: tuple[Stage, ...]
    preparers: tuple[Stage, ...]  # earlier ones get to hold items first
    limits: tuple[Stage, ...]  # they act even on a conversation that fits
    writer: Stage | None  # of the one summary
    docs: "Docs"
    orders: bool  # the log is put in order first


def prepared(view: View, stages: Sequence[Stage], changelog: ChangeLog) -> View:
    """The view once each stage has held what it needs. What they remove here is not quoted in the summary."""
    for stage in stages:
        with running(stage):
            view = apply(view, stage.name, stage.prepare(view), changelog)
    return replace(view, removed={}) if view.removed else view


def run_stages(view: View, stages: Sequence[Stage], writer: Stage | None, changelog: ChangeLog) -> View:
    """Run the stages and the backstop short of the room for the note, then write the note on what they removed."""
    target = view.target
    if writer and view.excess > 0:
        with running(writer):
            reserved = writer.reserve(view)
        view = replace(_without_summaries(view, writer, changelog), target=target - reserved)
    for stage in stages:
        with running(stage):
            view = apply(view, stage.name, stage.edits(view), changelog)
    view = replace(apply(view, BACKSTOP, oldest_first(view), changelog), target=target)
    if writer and view.removed:
        view = _without_summaries(view, writer, changelog)
        with running(writer):
            view = apply(view, writer.name, [_framed(edit, view) for edit in writer.note(view)], changelog)
    return view


def _framed(edit: Edit, view: View) -> Edit:
    """A user's stage may give a note's bare text. It gets the heading that marks it as a mere record."""
    if not isinstance(edit, AddNote) or edit.text.startswith(edit.note.value) or edit.note not in HEADINGS:
        return edit
    language = view.history.language
    return replace(edit, text=f"{heading(edit.note, language)}\n{render([Line('summary', edit.text)], language)}")


def _without_summaries(view: View, writer: Stage, changelog: ChangeLog) -> View:
    earlier = [item for item in view.notes if item.note in (Note.SUMMARY, Note.RECALL)]
    return apply(view, writer.name, [Drop(earlier, "merged into the new summary")], changelog)
