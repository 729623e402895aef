"""From the flags of a command to the logs that it reads, and to the prices of their models."""

import sys
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, nullcontext
from typing import TYPE_CHECKING

from ctxcli.core.config import Config
from ctxcli.core.errors import NoInput
from ctxcli.settings.groups import InputSettings, ModelSettings

if TYPE_CHECKING:
    from ctxcli.input.source import Source
    from ctxcli.pricing import Catalog

until_the_end = ExitStack()  # what the running command keeps open


def source_of(reading: InputSettings, paths: list[str] | None, join: bool) -> "Source":
    """What to read. `join` makes one conversation of per-request records that extend one another."""
    from ctxcli.formats.columns import TableNames
    from ctxcli.input.source import Source, app_logs

    if reading.app:
        paths = [*(paths or ()), *app_logs(reading.app)]
    if not paths and sys.stdin.isatty():
        raise NoInput
    names = TableNames.of(reading.columns or {}, reading.roles or {}, reading.column or (), reading.role or ())
    given = {name: value for name, value in vars(reading).items() if not name.startswith(("column", "role"))}
    return Source(tuple(paths or ["-"]), join=join, names=names, **given)


def catalog_for(
    source: "Source", models: ModelSettings, config: Config, named: Iterable[str | None]
) -> "tuple[Source, Catalog]":
    """The source to read, and a catalog in which the flags price only the unknown models, if there are any.

    With price flags and no `named` model, this reads the logs once to find their models.
    """
    from ctxcli.pricing import Catalog

    catalog, names = Catalog.of(models, config), set(filter(None, named))
    if not names and (models.input_price, models.output_price) != (None, None):
        from ctxcli.input.rereadable import open_logs
        from ctxcli.pricing.catalog import models_in

        logs = until_the_end.enter_context(open_logs(source, lambda _: None, lambda _: nullcontext()))
        names = {name for found in logs.each(models_in, None) for name in found}
        assert not isinstance(logs.source, Sequence)
        source = logs.source
        if "-" in source.paths:
            sys.stdin.buffer.seek(0)
    return source, catalog.among(names)
