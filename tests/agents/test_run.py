"""`ctx run` as a process: what the command is given, where its requests go, and what is left of ctx around it."""

import json
import os
import pty
import signal
import socket
import ssl
import subprocess
import sys
import threading
import tomllib
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import trustme

from ctxcli.serve.agents import CannotProxy, Launch, point_at_proxy
from tests.serve.conftest import body

RUN = [sys.executable, "-m", "ctxcli", "run"]
ASK = """
import os, sys, urllib.request as web
request = web.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", open("request.json", "rb").read())
print(web.urlopen(request).status)
"""


@pytest.fixture(autouse=True)
def _own_home(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.upper().endswith("_PROXY") or name.startswith(("ANTHROPIC_", "CLAUDE_", "GOOGLE_", "CODEX_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))


def run(*words, **env):
    Path("request.json").write_text(json.dumps(body()))
    return subprocess.run([*RUN, *map(str, words)], env=os.environ | env, capture_output=True, text=True, input="typed")


def test_a_program_is_trimmed_on_its_way_to_its_own_upstream_and_nothing_is_left(provider, tmp_path):
    (tmp_path / "temporary").mkdir()
    script = ASK + "print(input(), file=sys.stderr); sys.exit(7)"
    env = {"OPENAI_BASE_URL": f"{provider.url}/gateway/v1/", "TMPDIR": str(tmp_path / "temporary")}
    done = run("--max-tokens", 1500, "--", sys.executable, "-c", script, **env)
    (got,) = provider.received
    assert (done.returncode, done.stdout, got.target) == (7, "200\n", "/gateway/v1/chat/completions")
    assert len(got.json["messages"]) < 21
    own, summary = done.stderr.splitlines()
    assert own == "typed" and "1 trimmed" in summary and "saved $" in summary
    assert {path.name for path in tmp_path.rglob("*") if path.is_file()} <= {"request.json", "prices.json"}


def test_the_users_http_proxy_carries_the_calls_to_the_upstream_only(provider):
    upstream = provider.url.replace("127.0.0.1", "localhost")  # the mock is the HTTP proxy too
    done = run("--upstream", upstream, sys.executable, "-c", ASK, HTTP_PROXY=provider.url)
    assert (done.stdout, [one.target for one in provider.received]) == ("200\n", [f"{upstream}/v1/chat/completions"])


def test_an_https_upstream_is_reached_through_a_tunnel_and_the_programs_own_authority():
    authority, tls, seen = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH), []
    authority.issue_cert("localhost").configure_cert(tls)
    authority.cert_pem.write_to_path("authority.pem")

    class Tunnel(BaseHTTPRequestHandler):
        """It answers inside the tunnel itself."""

        def do_CONNECT(self):
            seen.append((self.path, self.headers["Proxy-Authorization"]))
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            with tls.wrap_socket(self.connection, server_side=True) as inner:
                Tunnel(inner, self.client_address, self.server)

        def do_POST(self):
            seen.append((self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\nConnection: close\r\n\r\n{}")

    with HTTPServer(("127.0.0.1", 0), Tunnel) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        host = f"localhost:{server.server_port}"
        env = {"HTTPS_PROXY": f"http://me:secret@{host}", "NODE_EXTRA_CA_CERTS": "authority.pem"}
        done = run("--max-tokens", 10**5, sys.executable, "-c", ASK, OPENAI_BASE_URL=f"https://{host}/v1", **env)
    assert (done.stdout, seen) == ("200\n", [(host, "Basic bWU6c2VjcmV0"), ("/v1/chat/completions", body())])


def test_a_fault_in_a_trim_stops_nothing_and_is_told_at_the_end(provider):
    Path("broken.py").write_text(
        "import os\nfrom ctxcli.stages import Stage\n\nclass Die(Stage):\n"
        "    name = 'die'\n    def edits(self, view):\n        print('noise', flush=True)\n        os._exit(3)\n"
    )
    flags = ("--upstream", provider.url, "--max-tokens", 1500, "-s", "broken:Die")
    done = run(*flags, "--", sys.executable, "-c", ASK, PYTHONPATH=f"{Path.cwd()}:{os.environ.get('PYTHONPATH', '')}")
    assert (done.returncode, done.stdout, provider.received[0].json) == (0, "200\n", body()), done.stderr
    assert "1 could not be trimmed" in done.stderr and "noise" not in done.stderr


def test_a_set_up_that_cannot_be_proxied_runs_untouched():
    Path("claude").write_text('#!/bin/sh\necho "$@" "$ANTHROPIC_BASE_URL$CTX_PROXY"; exit 5\n')
    Path("claude").chmod(0o755)
    done = run("./claude", "--model", "opus", CLAUDE_CODE_USE_BEDROCK="1")
    assert (done.returncode, done.stdout) == (5, "--model opus \n")
    assert "without the proxy, as CLAUDE_CODE_USE_BEDROCK is set" in done.stderr


def test_a_missing_command_has_a_shells_status():
    done = run("--", "./missing")
    assert (done.returncode, done.stderr) == (127, "ctx: error: cannot run ./missing: No such file or directory.\n")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_is_passed_on(number):
    command = [*RUN, "--", "sh", "-c", "echo ready; exec sleep 60"]
    restored = {"preexec_fn": lambda: signal.signal(number, signal.SIG_DFL)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True, **restored) as process:
        process.stdout.readline()
        process.send_signal(number)
        assert process.wait(30) == 128 + number


def test_on_a_terminal_ctrl_c_comes_once_and_a_suspended_command_suspends_ctx():
    script = """
import os, signal, sys, time
caught = []
signal.signal(signal.SIGINT, lambda *_: caught.append(1))
print("ready", *map(os.isatty, range(3)), flush=True)
while not caught: time.sleep(0.01)
time.sleep(0.3)
os.kill(os.getpid(), signal.SIGSTOP)
sys.exit(10 + len(caught))
"""
    master, slave = pty.openpty()
    started = subprocess.Popen([*RUN, sys.executable, "-c", script], preexec_fn=lambda: os.login_tty(slave))
    with started as process, open(master, "r+b", buffering=0) as terminal:
        assert terminal.readline().split() == [b"ready", b"True", b"True", b"True"]
        terminal.write(b"\x03")
        assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])
        process.send_signal(signal.SIGCONT)
        assert process.wait(30) == 11
    os.close(slave)


def test_ctrl_c_that_ends_the_command_ends_ctx_so_that_a_shells_loop_stops():
    master, slave = pty.openpty()
    command = [*RUN, "--", "sh", "-c", "echo ready; exec sleep 30"]

    def take_the_terminal():
        os.login_tty(slave)
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a background job inherits it as ignored

    started = subprocess.Popen(command, preexec_fn=take_the_terminal)
    with started as process, open(master, "r+b", buffering=0) as terminal:
        assert terminal.readline().strip() == b"ready"
        terminal.write(b"\x03")
        assert process.wait(20) == -signal.SIGINT
    os.close(slave)


def test_the_last_line_counts_requests_that_failed():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        done = run("--upstream", f"http://127.0.0.1:{closed.getsockname()[1]}", "--", sys.executable, "-c", ASK)
    assert done.returncode == 1 and "1 ended in an error" in done.stderr


def pointed(*command, files=(), upstream=None, **env):
    """The launch, in which each address of the proxy reads "via URL"."""
    for name, text in dict(files).items():
        (path := Path(name).expanduser()).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text if isinstance(text, str) else json.dumps(text))
    launch = Launch([*command], env, upstream, lambda url, _: f"via {url}", ["ctx", "mcp"], Path.cwd())
    point_at_proxy(launch)
    return launch


@pytest.mark.parametrize(
    ("upstream", "env", "openai", "anthropic"),
    [
        (None, {}, "via https://api.openai.com/v1", "via https://api.anthropic.com"),
        (None, {"OPENAI_API_BASE": "http://a.test/v3"}, None, "via https://api.anthropic.com"),
        ("http://a.test/api/", {}, "via http://a.test/api/v1", "via http://a.test/api"),
        ("http://a.test/v1", {}, "via http://a.test/v1", "via http://a.test"),
    ],
)
def test_each_sdk_keeps_its_upstream(upstream, env, openai, anthropic):
    given = pointed("python", upstream=upstream, **env).env
    assert (given.get("OPENAI_BASE_URL"), given["ANTHROPIC_BASE_URL"]) == (openai, anthropic)
    assert all(given[name] == f"via {url}" for name, url in env.items())


def test_a_key_meant_for_the_address_in_a_dotenv_file_goes_nowhere_else():
    launch = pointed("python", files={".env": "\ufeffOPENAI_BASE_URL=http://a.test/v1\r\n"})
    assert "OPENAI_BASE_URL" not in launch.env and ".env" in launch.warnings[0]


def test_claude_codes_own_settings_are_read_and_overridden():
    files = {"~/.claude/settings.json": {"env": {"ANTHROPIC_BASE_URL": "http://a.test/anthropic"}}}
    launch = pointed("claude", "--settings", '{"model": "opus", "env": {"A": "1"}}', "Fix it", files=files)
    settings = json.loads(Path(launch.command[1].removeprefix("--settings=")).read_text())
    assert settings == {"model": "opus", "env": {"A": "1", "ANTHROPIC_BASE_URL": "via http://a.test/anthropic"}}
    assert launch.command[4:] == ["Fix it"] and "ENABLE_TOOL_SEARCH" not in launch.env


def test_claude_codes_tool_search_stays_as_it_was():
    assert pointed("claude").env["ENABLE_TOOL_SEARCH"] == "true"
    assert pointed("claude", ENABLE_TOOL_SEARCH="false").env["ENABLE_TOOL_SEARCH"] == "false"


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ([], {"openai_base_url": "via https://api.openai.com/v1"}),
        (["-p", "work"], {"model_providers": {"a": {"base_url": "via http://a.test/v1"}}}),
        (["exec", "-c", "model_provider=a"], {"model_providers": {"a": {"base_url": "via http://a.test/v1"}}}),
    ],
)
def test_codex_keeps_its_provider(words, expected):
    files = {"~/.codex/config.toml": '[model_providers.a]\nbase_url = "http://a.test/v1"'}
    files |= {"~/.codex/work.config.toml": 'model_provider = "a"', "~/.codex/auth.json": {"auth_mode": "apikey"}}
    command = pointed("codex", *words, files=files).command
    assert tomllib.loads(next(word for word in command if "via " in word)) == expected


@pytest.mark.parametrize(
    ("command", "files", "reason"),
    [
        (["claude"], {".claude/settings.json": {"env": {"ANTHROPIC_BASE_URL": "http://a.test"}}}, "project"),
        (["claude", "--bg"], {}, "--bg"),
        (["codex"], {"~/.codex/auth.json": {"auth_mode": "chatgpt"}}, "API key"),
        (["codex", "--oss"], {}, "--oss"),
        (
            ["gemini"],
            {"~/.gemini/settings.json": {"security": {"auth": {"selectedType": "oauth-personal"}}}},
            "API key",
        ),
    ],
)
def test_set_ups_that_cannot_be_proxied(command, files, reason):
    with pytest.raises(CannotProxy, match=reason):
        pointed(*command, files=files)
