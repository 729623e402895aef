"""`ctx audit`."""

import shlex
from dataclasses import replace

from ctxcli.cli.command import command
from ctxcli.cli.comparing import as_words, given
from ctxcli.cli.flags import AsJson, HtmlFile, ModelName, Paths
from ctxcli.cli.output import print_json, warn, warnings_given
from ctxcli.cli.prices import catalog_for
from ctxcli.core.config import Config
from ctxcli.core.currency import with_amounts
from ctxcli.settings.groups import InputSettings, ModelSettings, TimeSettings


@command
def audit(
    paths: Paths = None,
    model: ModelName = None,
    *,
    as_json: AsJson = False,
    html: HtmlFile = None,
    times: TimeSettings,
    limits: ModelSettings,
    reading: InputSettings,
    config: Config,
) -> None:
    """Show which parts of the cost were avoidable, and what to change.

    \b
    Examples:
      ctx audit agent.jsonl
      ctx audit --app claude-code --since 7d
      ctx audit logs/ --json | jq '.findings[0]'
    """
    source = replace(reading.source(paths, join=True), as_sent=True)
    from ctxcli.audit.logs import audit_logs

    source, catalog = catalog_for(source, limits, config, [model])
    found = audit_logs(source, catalog, model, times.span(reading.timezone), warn)
    read_as = given(limits, replace(reading, jobs=None, scheduler=None, columns=None, roles=None)) | {"model": model}
    flags = as_words(read_as | {"config": config.path if config.named else None})
    replay = shlex.join(["ctx", "replay", *(paths or ([] if reading.app else ["-"])), *flags])
    if times.since or times.until:
        replay += "  # over the whole of these logs"
    if as_json:
        print_json(with_amounts(found.to_json()))
    else:
        from ctxcli.report.audit import print_audit
        from ctxcli.report.terminal import console

        print_audit(console(), found, replay)
    if html:
        from ctxcli.report.html.audit import write_audit_page

        write_audit_page(html, found, replay, warnings_given)
