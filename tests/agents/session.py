"""Drives one real agent through `ctx run` against the strict mock, and prints what happened as JSON.

Usage: python -m tests.agents.session AGENT [FLAG...], in an empty folder that is also HOME's parent, and inside a
network namespace that has only loopback.
"""

import fcntl
import json
import os
import random
import socket
import struct
import subprocess
import sys
import threading
from http.server import HTTPServer
from pathlib import Path

from tests.agents.strict import READS, REPORT, RULE, SUBTASK, TASK, Model, handler_for

KEY = "made-up-key"
_SET_FLAGS, _UP = 0x8914, 0x1
_WORDS = "export table column nightly cursor batch retry commit schema value index report writer queue".split()


def make_repository(root):
    pick = random.Random(0)
    (root / "src").mkdir(parents=True)
    for number in range(READS):
        names = ("_".join(pick.choices(_WORDS, k=3)) for _ in range(115))
        lines = (f"{name}_{number} = compute({pick.randrange(10**4)}, {pick.choice(_WORDS)!r})" for name in names)
        (root / f"src/m{number}.py").write_text("\n".join(lines) + "\n")
    (root / "golden").mkdir()
    (root / "golden/first.py").write_text((root / "src/m0.py").read_text().replace("compute", "expect"))
    for name in ("CLAUDE.md", "AGENTS.md", "GEMINI.md"):
        (root / "golden" / name).write_text(f"# Rules of this folder\n\n{RULE}\n")
    return [str(root / name) for name in ("golden/first.py", *(f"src/m{number}.py" for number in range(READS)))]


def claude(url, files):
    script = [("Read", {"file_path": file}) for file in files]
    script[1:1] = [
        ("Agent", {"description": "Find the port", "prompt": SUBTASK, "run_in_background": False}),
        ("ToolSearch", {"query": "select:WebFetch", "max_results": 1}),
    ]
    command = ["claude", "-p", TASK, "--model", "claude-opus-5-5", "--allowedTools=Read,Bash"]
    return command, {"ANTHROPIC_API_KEY": KEY}, Model(script, "mcp__ctx__ctx_show")


def codex(url, files):
    provider = f'name = "Mock"\nbase_url = "{url}/v1"\nenv_key = "MOCK_KEY"\nwire_api = "responses"\n'
    write(".codex/config.toml", f'model_provider = "mock"\n[model_providers.mock]\n{provider}')
    commands = [f"cat {file}" for file in ("golden/AGENTS.md", *files)]
    script = [("exec", f"text((await tools.exec_command({json.dumps({'cmd': one})})).output)") for one in commands]
    script[2:2] = [
        ("collaboration.spawn_agent", {"task_name": "port", "message": SUBTASK, "fork_turns": "none"}),
        ("collaboration.wait_agent", {}),
    ]
    command = ["codex", "exec", "--skip-git-repo-check", "--sandbox", "read-only", TASK]
    return command, {"MOCK_KEY": KEY}, Model(script, "mcp__ctx.ctx_show")


def gemini(url, files):
    own = {"model": {"disableLoopDetection": True}}  # that check calls another model
    own["security"] = {"auth": {"selectedType": "gemini-api-key"}}
    own["mcpServers"] = {"ctx": {"command": sys.executable, "args": ["-m", "ctxcli", "mcp"], "trust": True}}
    write(".gemini/settings.json", json.dumps(own))
    env = {"GEMINI_API_KEY": KEY, "GOOGLE_GEMINI_BASE_URL": url, "GEMINI_CLI_TRUST_WORKSPACE": "true"}
    # With more reads, Gemini CLI shortens old results itself, which the mock's ledger cannot follow.
    script = [("read_file", {"file_path": file}) for file in files[:41]]
    script.insert(1, ("invoke_agent", {"agent_name": "generalist", "prompt": SUBTASK}))
    report = ("complete_task", {"result": {"response": REPORT}})
    command = ["gemini", "-m", "gemini-2.5-flash", "-p", TASK]
    return command, env, Model(script, "mcp_ctx_ctx_show", report)


def opencode(url, files):
    provider = {"anthropic": {"options": {"baseURL": f"{url}/v1"}}}
    write(".config/opencode/opencode.json", json.dumps({"provider": provider}))
    script = [("read", {"filePath": file}) for file in files]
    script.insert(1, ("task", {"description": "Find the port", "prompt": SUBTASK, "subagent_type": "general"}))
    command = ["opencode", "run", "-m", "anthropic/claude-opus-5-5", TASK]
    return command, {"ANTHROPIC_API_KEY": KEY}, Model(script, "ctx_ctx_show")


def write(name, text):
    (path := Path.home() / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def main(agent, *flags):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "this must run in a network namespace of its own"
    with socket.socket() as control:
        fcntl.ioctl(control, _SET_FLAGS, struct.pack("16sH14x", b"lo", _UP))
    Path.home().mkdir(exist_ok=True)
    server, repository = HTTPServer(("127.0.0.1", 0), None), Path("repository").absolute()
    url = f"http://127.0.0.1:{server.server_port}"
    command, env, model = globals()[agent](url, make_repository(repository))
    server.RequestHandlerClass = handler_for(model)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    flags += ("--upstream", url) * (agent == "claude")  # the others' own settings name the mock
    command = [sys.executable, "-m", "ctxcli", "run", *flags, "--", *command]
    env |= {**os.environ, "PWD": str(repository)}
    done = subprocess.run(command, cwd=repository, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    figures = {
        name: getattr(model, name) for name in ("turns", "refused", "fetched_whole", "dollars", "untrimmed_dollars")
    }
    print(json.dumps({"status": done.returncode, "out": done.stdout, "err": done.stderr[-3000:], **figures}))


if __name__ == "__main__":
    main(*sys.argv[1:])
