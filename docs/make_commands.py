"""Writes docs/commands.md from the help: python docs/make_commands.py"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from typer.main import get_command

from ctxcli.cli.main import build_app
from ctxcli.core.declaration import Group

_OPENING = """# Command reference

Generated from the help by `docs/make_commands.py`. Flags also come from [variables and `ctx.toml`](configuration.md).

| Exit status | Meaning |
|---|---|
| 0 | Done |
| 1 | The answer is no: it cannot fit, a check failed, or a limit was passed |
| 2 | Bad usage or unreadable input |
| 3 | An endpoint, store or cluster failed |
"""


def _sections(command: Any, name: str, parent: Any = None) -> Iterator[str]:
    context = command.context_class(command, parent, name, terminal_width=120, **command.context_settings)
    yield f"## {context.command_path}\n\n```text\n{command.get_help(context)}\n```\n"
    for child_name, child in getattr(command, "commands", {}).items():
        yield from _sections(child, child_name, context)


def _keys() -> str:
    rows = [
        "## Keys of the settings file\n",
        "| About | In any file | Only in a file named with `--config` |",
        "|---|---|---|",
    ]
    for group in Group.__subclasses__():
        declared = group.declared().items()
        cells = [", ".join(f"`{name}`" for name, one in declared if one.file == file) for file in ("any", "named")]
        if any(cells):
            rows.append(f"| {' | '.join([group.heading, *cells])} |")
    return "\n".join(rows) + "\n"


def reference() -> str:
    return "\n".join([_OPENING, *_sections(get_command(build_app()), "ctx"), _keys()])


if __name__ == "__main__":
    Path(__file__).with_name("commands.md").write_text(reference(), "utf-8")
