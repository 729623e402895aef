"""`ctx check`."""

from functools import partial
from typing import Annotated

import typer

from ctxcli.cli.command import AsJson, ModelName, Paths, command, flag
from ctxcli.cli.output import print_json, warn
from ctxcli.cli.reading import source_of
from ctxcli.core.config import Config
from ctxcli.core.errors import Status, WarnOnce
from ctxcli.settings import InputSettings, ModelSettings


@command
def check(
    paths: Paths = None,
    model: ModelName = None,
    as_json: AsJson = False,
    alternate: Annotated[bool, flag("--alternate", "Require that roles alternate, whatever the model.")] = False,
    *,
    models: ModelSettings,
    inputs: InputSettings,
    config: Config,
) -> None:
    """Say whether the provider would accept each conversation.

    Broken tool pairs, empty content, a request over the window and each provider's own rules are errors, and make the
    exit status 1. Signs of a faulty log are warnings.

    \b
    Examples:
      ctx check chat.jsonl
      ctx trim chat.jsonl --max-tokens 4000 | ctx check
      ctx check logs/ --json | jq -r 'select(.ok | not) | .id'
    """
    from ctxcli.check import check_transcript
    from ctxcli.input.batch import each
    from ctxcli.pricing import Catalog
    from ctxcli.report.check import Summary, problem_lines
    from ctxcli.report.terminal import console

    source = source_of(inputs, paths, join=False)
    job = partial(check_transcript, catalog=Catalog.of(models, config), model_name=model, alternate=alternate)
    out, summary, warn_once = console(), Summary(), WarnOnce(warn)
    for verdict in each(job, source, warn):
        summary.add(verdict)
        if verdict.model_warning:
            warn_once(verdict.model_warning, kind=verdict.model)
        if as_json:
            print_json(verdict.to_json())
            continue
        for line in problem_lines(verdict):
            out.print(line, soft_wrap=True)
    if not as_json:
        out.print(summary.line(), soft_wrap=True)
    if summary.rejected:
        raise typer.Exit(Status.REFUSED)
