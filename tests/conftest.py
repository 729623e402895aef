import io
import json
import os
import sys
from dataclasses import dataclass

import pytest
from hypothesis import HealthCheck, Phase, settings

from ctxcli.cli.main import run
from ctxcli.formats.registry import AGENTS

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    suppress_health_check=list(HealthCheck),
    phases=[Phase.explicit, Phase.generate],
)
settings.load_profile("seeded")


@dataclass
class Finished:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.split("\n") if line]


def run_ctx(*arguments, stdin=b""):
    """Run the command line in this process. `stdin` is bytes, text, or a value to send as JSON."""
    if not isinstance(stdin, bytes):
        stdin = (stdin if isinstance(stdin, str) else json.dumps(stdin)).encode()
    streams = [io.TextIOWrapper(io.BufferedReader(io.BytesIO(stdin)), "utf-8")]
    streams += [io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2)]
    status = 0
    with pytest.MonkeyPatch.context() as patch:
        for name, stream in zip(("stdin", "stdout", "stderr"), streams, strict=True):
            patch.setattr(sys, name, stream)
        patch.setattr(sys, "argv", ["ctx", *map(str, arguments)])
        try:
            run()
        except SystemExit as end:
            status = end.code or 0
    return Finished(status, *(stream.buffer.getvalue().decode() for stream in streams[1:]))


@pytest.fixture
def ctx():
    return run_ctx


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An empty home folder, in which `--app` looks."""
    monkeypatch.setenv("HOME", str(tmp_path))
    for variable in (variable for agent in AGENTS.values() if agent.folder for variable in agent.folder.moved_by):
        monkeypatch.delenv(variable, raising=False)
    return tmp_path


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    """No test sees the developer's settings, keys or caches."""
    for name in [name for name in os.environ if name.startswith(("CTX_", "OPENAI_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
