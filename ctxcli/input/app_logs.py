"""Finds the logs that coding agents keep on this machine, for `--app`."""

import os
from pathlib import Path

from ctxcli.core.errors import CtxError, unknown_name
from ctxcli.formats.format import Folder
from ctxcli.formats.registry import AGENTS


def app_logs(app: str) -> list[str]:
    """The log files of one application, or of `all`. If there are none, the error says where it looked."""
    if (name := app.strip().lower()) not in (known := (*AGENTS, "all")):
        raise unknown_name("application", app, known)
    folders = [agent.folder for agent in AGENTS.values() if agent.folder and name in (agent.name, "all")]
    found: list[str] = []
    for folder in folders:
        files = (file for pattern in folder.patterns for file in _path_of(folder).glob(pattern))
        # Many names start with the date, so a session comes before its forks, even when archived.
        found += map(str, sorted(filter(_is_written, files), key=lambda file: (file.name, file)))
    if not found:
        variables = " or ".join(next(iter(folder.moved_by)) for folder in folders)
        hint = f"If they are elsewhere, give their folder as a path, or set {variables}."
        raise CtxError(f"no logs were found in {', '.join(str(_path_of(folder)) for folder in folders)}", hint=hint)
    return found


def _path_of(folder: Folder) -> Path:
    moved = (Path(home, below) for variable, below in folder.moved_by.items() if (home := os.environ.get(variable)))
    return Path(os.path.expanduser(next(moved, folder.default)))


def _is_written(file: Path) -> bool:
    return file.is_file() and file.stat().st_size > 0
