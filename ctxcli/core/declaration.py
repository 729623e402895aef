"""How a setting is declared. Its flag, its `CTX_*` variable, its key in `ctx.toml` and its keyword follow from that."""

import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    ClassVar,
    Literal,
    NamedTuple,
    Self,
    TypeVar,
    Union,
    dataclass_transform,
    get_args,
    get_origin,
)

from ctxcli.core.config import Config
from ctxcli.core.errors import CtxError, unknown_name

T = TypeVar("T")
InFile = Literal["any", "named", "never"]

MAIN_OPTIONS = "Main options"  # the first heading of a command's help
_TRUTH = dict.fromkeys(("1", "true", "t", "yes", "y", "on"), True)
_TRUTH |= dict.fromkeys(("0", "false", "f", "no", "n", "off"), False)
_TYPE_WORDS = {str: "text", int: "a whole number", float: "a number", bool: "true or false", Path: "a path"}
_TYPE_WORDS |= {Mapping: "a dict", dict: "a dict", Any: "any value"}


class Setting(NamedTuple):
    help: str
    metavar: str | None
    short: str | None
    least: float | None
    most: float | None
    file: InFile
    flag: bool
    negatable: bool
    heading: str | None
    type: Any = None


def setting(
    default: T,
    help: str,
    metavar: str | None = None,
    *,
    short: str | None = None,
    least: float | None = None,
    most: float | None = None,
    file: InFile = "any",
    flag: bool = True,
    negatable: bool = False,
    heading: str | None = None,
) -> T:
    """A field of a `Group`. The flag takes the first type of the field's annotation; Python takes any of them.

    `file` says which `ctx.toml` may hold it: any, only one named with `--config` (for endpoints, stores and code), or
    none. `flag=False` keeps it off the command line. `negatable` adds `--no-NAME`. `heading` lists it in the help under
    another heading than its group's.
    """
    declared = Setting(help, metavar, short, least, most, file, flag, negatable, heading)
    return field(default=default, metadata={"setting": declared})


@dataclass_transform(frozen_default=True)
def group(heading: str) -> Callable[[type[T]], type[T]]:
    """Makes a `Group` a frozen dataclass, less the generated methods that would slow every start."""

    def declare(cls: Any) -> Any:
        cls.heading, cls.__doc__ = heading, cls.__doc__ or heading
        return dataclass(frozen=True, eq=False, repr=False)(cls)

    return declare


@group(MAIN_OPTIONS)
class Group:
    """Settings that stand under one heading in the help. Every instance holds checked values."""

    heading: ClassVar[str]

    def __post_init__(self) -> None:
        for name, declared in self.declared().items():
            if (value := getattr(self, name)) is not getattr(type(self), name):
                object.__setattr__(self, name, checked(name, value, declared.type, declared.least, declared.most))

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    @classmethod
    @cache
    def declared(cls) -> dict[str, Setting]:
        return {one.name: one.metadata["setting"]._replace(type=one.type) for one in fields(cls)}

    @classmethod
    def of(cls, keywords: Mapping[str, Any], config: Config) -> Self:
        """This group's share of Python keywords, over the values in `ctx.toml`. A keyword of `None` is not given."""
        return cls(**{name: cls.value(name, keywords.get(name), config) for name in cls.declared()})

    @classmethod
    def value(cls, name: str, keyword: Any, config: Config) -> Any:
        """One setting's checked value: the keyword, else the file's, else the default."""
        kinds = [get_origin(kind) for kind in alternatives(cls.declared()[name].type)]
        # In the file, a list for a setting such as `strategy` means values to compare, whatever it means in Python.
        takes_list = list in (kinds[:1] if keyword is None else kinds)
        found = cls.values(name, keyword, config, each=not takes_list)
        if len(found) > 1:
            raise CtxError(f"{name} takes one value here", config.path if keyword is None else "")
        return found[0] if found else getattr(cls, name)

    @classmethod
    def values(cls, name: str, keyword: Any, config: Config, each: bool = True) -> list[Any]:
        """For a setting whose values are to be compared: each item of a list, and none if it is not given."""
        declared = cls.declared()[name]
        given, place = (config.flags.get(name), config.path) if keyword is None else (keyword, "")
        items = [] if given is None else given if each and isinstance(given, list | tuple) else [given]
        if keyword is None:
            items = [_unquoted(item, alternatives(declared.type)[0]) for item in items]
        return [checked(name, item, declared.type, declared.least, declared.most, place) for item in items]


def refuse_unknown(keywords: Mapping[str, Any], *groups: type[Group]) -> None:
    known = [name for one in groups for name in one.declared()]
    for name in keywords:
        if name not in known:
            raise unknown_name("option", name, known)


def _unquoted(value: Any, kind: Any) -> Any:
    """As on the command line, it does not matter whether the file has a value in quotes."""
    if kind is bool:
        return _TRUTH.get(str(value).lower(), value)
    if kind in (int, float, str) and isinstance(value, int | float if kind is str else str):
        with suppress(ValueError):
            return kind(value)
    return value


def alternatives(annotation: Any) -> tuple[Any, ...]:
    """The types of a union, less `None`."""
    members = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)
    return tuple(member for member in members if member is not NoneType)


def checked(name: str, value: Any, annotation: Any, least: float | None, most: float | None, place: str = "") -> Any:
    """The value as its declared type: text becomes a path, and a lone item a list. Raises `CtxError` if it is none."""
    from msgspec import Meta, ValidationError, convert

    if value is None and NoneType in get_args(annotation):
        return None
    for kind in alternatives(annotation):  # one at a time, as msgspec refuses a union such as `str | Path`
        given, origin = value, get_origin(kind) or kind
        if origin in (list, tuple) and not isinstance(value, list | tuple):
            given = [value]
        elif origin is Literal and isinstance(value, str) and value not in get_args(kind):
            given = value.lower()
        elif origin in (int, float):
            finite = sys.float_info.max if origin is float else sys.maxsize
            kind = Annotated[kind, Meta(ge=-finite if least is None else least, le=finite if most is None else most)]
        with suppress(ValidationError):
            is_flag = origin is bool and isinstance(value, int)  # 0 and 1 will do
            return convert(given, kind, strict=not is_flag, dec_hook=_as_path)
    found = repr(value) if isinstance(value, str | int | float) else type(value).__name__
    raise CtxError(f"{name} must be {_in_words(annotation, least, most)}, not {found}", place)


def _as_path(kind: type, value: Any) -> Any:
    return Path(value) if kind is Path else value


def _in_words(annotation: Any, least: float | None, most: float | None) -> str:
    words = []
    for kind in alternatives(annotation):
        origin = get_origin(kind) or kind
        if origin in (list, tuple):
            words.append(f"a list in which each item is {_in_words((*get_args(kind), Any)[0], None, None)}")
        elif origin is Literal:
            words += map(str, get_args(kind))
        elif origin in (int, float) and least is not None:
            bounds = f"of {least:,} or more" if most is None else f"from {least:,} to {most:,}"
            words.append(f"{_TYPE_WORDS[origin]} {bounds}")
        else:
            words.append(_TYPE_WORDS.get(origin) or f"a {origin.__name__}")
    return " or ".join(words)
