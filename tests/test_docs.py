"""What the README and the docs show is run here."""

import json
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import ctxcli
from tests.builders import SAMPLES, assistant, user
from tests.llm.server import server  # noqa: F401

ROOT = SAMPLES.parent
PAGES = [*sorted(ROOT.glob("README*.md")), *sorted((ROOT / "docs").glob("*.md"))]
SETUP = re.compile(r"python3 -m venv \.venv && \.venv/bin/pip install [^&]+ && \.venv/bin/")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", (ROOT / page).read_text("utf-8"), re.S | re.M)


def scripts(*pages):
    """Installing needs a network, and is left to CI, as is running these very tests."""
    shown = [SETUP.sub("", block) for page in pages for block in blocks(page, "sh")]
    return [script for script in shown if not script.startswith("pytest")]


@pytest.fixture(autouse=True)
def _samples(_isolated):
    shutil.copytree(SAMPLES, "sample_logs")


@pytest.mark.parametrize(
    "script", scripts("docs/formats.md", "docs/recipes.md", "docs/memory.md", "docs/agents.md"), ids=lambda s: s[:40]
)
def test_the_commands_shown_succeed(script):
    if missing := [name for name in ("bash", "jq") if name in f"bash {script}" and not shutil.which(name)]:
        pytest.skip(f"{missing[0]} is not on PATH")
    if "memory show" in script:
        ctxcli.trim([user("My order number is XG20240987.")], memory="memory.db", user="priya")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    finished = subprocess.run(
        ["bash", "-eo", "pipefail", "-c", script], env={**os.environ, "PATH": path}, input=b"", capture_output=True
    )
    assert finished.returncode == 0, finished.stderr.decode()
    assert b"Traceback" not in finished.stderr


@pytest.mark.parametrize("page", ["README.md", "README.zh.md"])
def test_the_output_shown_in_a_readme_is_real(page, ctx):
    for line in "".join(scripts(page)).splitlines():
        assert ctx(*shlex.split(line, comments=True)[1:]).status == 0, line
    for command, *shown in (block.splitlines() for block in blocks(page, "console") if "sample_logs" in block):
        printed = ctx(*shlex.split(command.partition("|")[0])[2:]).out
        if "jq -r .content" in command:
            printed = "\n".join(json.loads(line)["content"] for line in printed.splitlines())
        for line in (line for line in shown if line != "..."):
            assert " ".join(line.split()) in " ".join(printed.split())


@pytest.mark.parametrize("page", ["README.md", "README.zh.md"])
def test_the_loop_shown_in_a_readme_holds_a_conversation(page, server, monkeypatch, capsys):  # noqa: F811
    for name, value in {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "none"}.items():
        monkeypatch.setenv(name, value)
    server.reply("Hello.")
    typed = iter(["Hi", "Bye", ""])
    exec(blocks(page, "python")[0], {"input": lambda prompt: next(typed)})
    assert capsys.readouterr().out == "Hello.\nHello.\n"
    assert server.requests[1]["messages"][1:] == [user("Hi"), assistant("Hello."), user("Bye")]


def test_ci_runs_the_readmes_two_commands():
    commands = [block.strip() for block in blocks("README.md", "sh") if SETUP.match(block)]
    assert len(commands) == 2
    assert all(command in (ROOT / ".ci/run").read_text() for command in commands)


def test_the_command_reference_is_current():
    generated = runpy.run_path(str(ROOT / "docs/make_commands.py"))["reference"]()
    assert (ROOT / "docs/commands.md").read_text("utf-8") == generated, "run python docs/make_commands.py"


def test_the_python_examples(server, monkeypatch):  # noqa: F811
    for name, value in {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "none"}.items():
        monkeypatch.setenv(name, value)
    server.reply("Hello.")
    exec("\n".join(blocks("docs/python.md", "python")), defined := {})
    assert [defined["answer"]("Hi") for _ in range(2)] == ["Hello.", "Hello."]
    assert server.requests[1]["messages"][1:] == [user("Hi"), assistant("Hello."), user("Hi")]
    assert defined["agent"].invoke({"messages": [user("Hi")]})["messages"][-1].content == "Hello."


def test_the_example_stage():
    example, defined = "\n".join(blocks("docs/stages.md", "python")), {"__name__": __name__}
    exec(example, defined)
    said = ["The kettle arrived with a cracked lid.", "Ok", "When will the new one come?"]
    messages = [user(said[0]), assistant("Sorry."), user(said[1]), assistant("Anything else?"), user(said[2])]
    assert ctxcli.trim(messages, strategy=defined["Terse"](), min_messages=1) == [*messages[:2], messages[-1]]


def test_the_example_configuration(ctx):
    Path("ctx.toml").write_text(blocks("docs/configuration.md", "toml")[0], "utf-8")
    assert "Harbour Books" in ctx("trim", "sample_logs/support-zh.jsonl", "-m", "my-qwen").out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]
