"""`ctx audit`."""

import shlex
from dataclasses import replace
from pathlib import PurePath

from ctxcli.cli.command import AsJson, HtmlFile, ModelName, Paths, command
from ctxcli.cli.comparing import as_words, given, watch
from ctxcli.cli.output import print_json, warn, warnings_given
from ctxcli.cli.reading import catalog_for, source_of
from ctxcli.core.config import Config
from ctxcli.core.currency import with_amounts
from ctxcli.settings import InputSettings, ModelSettings, TimeSettings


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
    """Show what to change, and what each change would have saved.

    \b
    Examples:
      ctx audit agent.jsonl
      ctx audit --app claude-code --since 7d
      ctx audit logs/ --json | jq '.changes[0]'
    """
    source = source_of(reading, paths, join=True)
    from ctxcli.audit.logs import audit_logs
    from ctxcli.counting.groups import TimeSpan
    from ctxcli.input.rereadable import open_logs
    from ctxcli.report.audit import print_audit, summary_of, write_audit_page
    from ctxcli.report.terminal import console

    source, catalog = catalog_for(source, limits, config, [model])
    with open_logs(source, warn, watch) as logs:
        found = audit_logs(logs, catalog, model, TimeSpan.parse(times.since, times.until, reading.timezone))
    read_as = given(limits, replace(reading, jobs=None, scheduler=None, columns=None, roles=None)) | {"model": model}
    flags = as_words(read_as | {"config": config.path if config.named else None})
    replay = shlex.join(["ctx", "replay", *(paths or ([] if reading.app else ["-"])), *flags])
    if times.since or times.until:
        replay += "  # over the whole of these logs"
    summary = summary_of(found, replay)
    if as_json:
        print_json(with_amounts(found.to_json()))
    else:
        print_audit(console(), summary)
    if html:
        files = ", ".join(PurePath(path).name or path for path in paths or () if path != "-")
        write_audit_page(html, summary, files or ", ".join(reading.app or ()) or summary.size, warnings_given)
