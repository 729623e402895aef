"""What a stage is: a frozen dataclass of its options, with no I/O, clock or randomness."""

from dataclasses import dataclass, field
from typing import ClassVar, TypeVar, cast

from ctxcli.engine.edits import Drop, Edit, Merge, Shorten
from ctxcli.engine.view import View

T = TypeVar("T")

CUT_EVERY_MESSAGES = 15
CUT_EVERY_TOKENS = 2000


def option(default: T, help: str, least: float = 0, most: float | None = None, tries: tuple[T, ...] = ()) -> T:
    """A field that users can set in `ctx.toml`, and that `ctx strategies` lists. A list is held as a tuple.

    `least` and `most` bound a number. `tries` are the values that `ctx tune` tries.
    """
    held = cast(T, tuple(default)) if isinstance(default, list) else default
    values = tuple(tuple(value) if isinstance(value, list) else value for value in tries)
    return field(default=held, metadata={"help": help, "least": least, "most": most, "tries": values})


@dataclass(frozen=True)
class Stage:
    """The first paragraph of a subclass's docstring is its entry in `ctx strategies`."""

    name: ClassVar[str]
    recalls: ClassVar[bool] = False  # with --stable, it wants a note of what bears on the current question

    def prepare(self, view: View) -> list[Edit]:
        """Edits to make before any stage cuts, such as a `Hold` on what the others must leave alone."""
        return []

    def edits(self, view: View) -> list[Edit]:
        """What to change. The pipeline discards any edit that would break a promise."""
        return []

    def reserve(self, view: View) -> int:
        """The tokens to keep free for this stage's note."""
        return 0

    def note(self, view: View) -> list[Edit]:
        """An `AddNote` on `view.removed`, once every stage has cut. That includes any earlier summary."""
        return []

    def cuts_afresh(self, view: View) -> bool:
        """With --stable, whether to cut the whole history and not what the last cut left, so that steps can return."""
        return False

    def due(self, view: View) -> bool:
        """With --stable, whether this stage's own limit is worth a cut, and so a cache miss."""
        return worth_a_cut(self.edits(view), CUT_EVERY_MESSAGES, CUT_EVERY_TOKENS)


def worth_a_cut(edits: list[Edit], messages: int, tokens: int) -> bool:
    sizes = [edit.item.sizes[edit.index] for edit in edits if isinstance(edit, Shorten)]
    sizes += [size for edit in edits if isinstance(edit, Drop | Merge) for item in edit.items for size in item.sizes]
    return bool(sizes) and (len(sizes) >= messages or sum(sizes) >= tokens)
