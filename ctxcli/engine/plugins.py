"""Finds users' own stages: by import path, or installed through the `ctxcli.stages` entry point."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import Field
from functools import cache
from importlib import import_module
from importlib.machinery import PathFinder
from operator import attrgetter

from ctxcli.core.errors import CtxError
from ctxcli.engine.stage import Stage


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
