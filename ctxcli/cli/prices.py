"""Decides which models of the input the flags that define a model are for."""

import sys
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING

from ctxcli.cli.command import until_the_end
from ctxcli.core.config import Config
from ctxcli.settings.groups import ModelSettings

if TYPE_CHECKING:
    from ctxcli.input.source import Source
    from ctxcli.pricing import Catalog


def catalog_for(
    source: "Source", models: ModelSettings, config: Config, named: Iterable[str | None]
) -> "tuple[Source, Catalog]":
    """The source to read, and a catalog in which the flags price only the unknown models, if there are any.

    With price flags and no `named` model, this reads the logs once to find their models.
    """
    catalog, names = models.catalog(config), set(filter(None, named))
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
