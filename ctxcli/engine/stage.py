"""What a stage is: a frozen dataclass of its options, with no I/O, clock or randomness. And how a user's is loaded."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import Field, dataclass, field
from functools import cache
from importlib import import_module
from importlib.machinery import PathFinder
from operator import attrgetter
from typing import ClassVar, TypeVar, cast

from ctxcli.core.errors import CtxError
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
    plans_its_holds: ClassVar[bool] = False  # cut_sizes.py leaves room for what it holds; otherwise that is measured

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


def is_import_path(name: str) -> bool:
    return ":" in name


@cache
def installed() -> dict[str, str]:
    """The import path of each installed stage, by name. Looking takes a while, so only an unknown name leads here."""
    from importlib.metadata import entry_points

    return {point.name.lower(): f"{point.module}:{point.attr}" for point in entry_points(group="ctxcli.stages")}


def import_stage(path: str) -> type[Stage]:
    """The class at `MODULE:CLASS`. The module is installed, or is in the working folder."""
    module, _, attribute = path.partition(":")
    if module.endswith(".py") or not all(word.isidentifier() for word in f"{module}.{attribute}".split(".")):
        raise CtxError(f"{path!r} is not an import path", hint="For the class Terse in mine.py, write mine:Terse.")
    folder = os.getcwd()
    if folder not in sys.path and PathFinder.find_spec(module.partition(".")[0], [folder]):
        sys.path.append(folder)  # last, so that it hides no installed package; worker processes inherit it
    try:
        found = attrgetter(attribute)(import_module(module))
    except Exception as error:  # importing runs the user's code
        raise CtxError(f"cannot load the stage {path}: {type(error).__name__}: {error}") from error
    return stage_class(found, path)


def stage_class(found: object, name: str) -> type[Stage]:
    """Refuses, in a sentence, a class that would fail later or whose instances could not be told apart."""
    if not (isinstance(found, type) and issubclass(found, Stage)):
        raise CtxError(f"{name} is not a stage", hint="Subclass ctxcli.stages.Stage.")
    if found.__mro__[1] is Stage and not {"edits", "prepare", "note"} & vars(found).keys():
        raise CtxError(f"the stage {name} does not define edits")
    own = vars(found)
    if "__dataclass_fields__" not in own and ("__init__" in own or any(isinstance(v, Field) for v in own.values())):
        raise CtxError(f"the stage {name} has options but is no dataclass", hint="Add @dataclass(frozen=True).")
    if not isinstance(getattr(found, "name", None), str):
        raise CtxError(f"the stage {name} has no name", hint=f'Add name = "{found.__name__.lower()}" to its class.')
    return found


@contextmanager
def running(stage: Stage) -> Iterator[None]:
    """Turns an error in a user's stage into a sentence that says where it arose."""
    try:
        yield
    except CtxError:
        raise
    except Exception as error:
        module = type(stage).__module__
        if module.startswith("ctxcli."):
            raise
        from traceback import walk_tb

        frames = walk_tb(error.__traceback__)
        places = [f"{f.f_code.co_filename}:{line}" for f, line in frames if f.f_globals.get("__name__") == module]
        cause = f"the stage {stage.name} failed: {type(error).__name__}: {error}"
        raise CtxError(cause, places[-1] if places else "") from error
