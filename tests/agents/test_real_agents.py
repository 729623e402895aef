"""Real coding agents take over 40 steps through `ctx run`, against the strict mock.

Each runs in a network namespace that has only loopback, with an empty environment, a scratch HOME and a made-up key.
AGENTS_FOLDER names the folder in which package.json was installed. No other copy of an agent is ever used.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.agents.strict import ANSWER

ROOT = Path(__file__).parents[2]


def isolation():
    for flags in ("-n", "-rn") if shutil.which("unshare") else ():
        if subprocess.run(["unshare", flags, "true"], capture_output=True).returncode == 0:
            return ["unshare", flags]
    return pytest.skip("needs unshare, and the right to make a network namespace")


def session(agent):
    programs = Path(os.environ.get("AGENTS_FOLDER", "unset"), "node_modules/.bin").absolute()
    if not ((programs / agent).exists() and (node := shutil.which("node"))):
        pytest.skip(f"needs node, and {agent} from tests/agents/package.json installed in AGENTS_FOLDER")
    env = [
        f"HOME={Path('home').absolute()}",
        f"PYTHONPATH={ROOT}",
        f"PATH={programs}:{Path(node).parent}:/usr/bin:/bin",
    ]
    command = [*isolation(), "env", "-i", *env, sys.executable, "-m", "tests.agents.session", agent]
    return json.loads(subprocess.check_output(command, timeout=600))


@pytest.mark.parametrize("agent", ["claude", "codex", "gemini", "opencode"])
def test_a_long_session_is_cut_loses_nothing_and_is_priced_as_the_provider_did(agent):
    run = session(agent)
    assert (run["status"], run["refused"], ANSWER in run["out"]) == (0, [], True), run["err"]
    turns = run["turns"]
    between_cuts = [turn for turn in turns[1:] if not turn["is_cut"]]
    assert len(turns) > 40 and 2 <= len(turns) - 1 - len(between_cuts) <= len(turns) / 6
    assert all(turn["unread"] == turn["new"] for turn in between_cuts)
    assert all(turn["has_last_thinking"] for turn in between_cuts)
    assert all(turn["has_rule"] and turn["has_report"] for turn in turns[5:])  # the first steps bring them
    assert run["fetched_whole"] == [True, True]

    printed = re.search(r"billed \$([\d.]+), untrimmed \$[\d.]+, saved \$([\d.]+)", run["err"].splitlines()[-1])
    assert float(printed[1]) == pytest.approx(run["dollars"], rel=0.01)
    assert float(printed[2]) == pytest.approx(run["untrimmed_dollars"] - run["dollars"], rel=0.03)
