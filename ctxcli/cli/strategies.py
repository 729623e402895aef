"""`ctx strategies`."""

from ctxcli.cli.command import AsJson, command
from ctxcli.cli.output import print_json, warn
from ctxcli.core.config import Config


@command
def strategies(config: Config, as_json: AsJson = False) -> None:
    """List the strategies, and the stages with their options.

    \b
    Examples:
      ctx strategies
      ctx strategies --json | jq -r '.strategies[].name'
    """
    from ctxcli.engine.strategies import PRESETS, all_stages, find_strategy
    from ctxcli.report import strategies as report

    listed = [find_strategy(name, config) for name in dict.fromkeys([*PRESETS, *config.strategies])]
    if as_json:
        print_json(report.as_json(listed, all_stages(warn)))
    else:
        report.show(listed, all_stages(warn))
