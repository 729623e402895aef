"""Records the files and names of a release. With that release installed, run `python tests/released/record.py`.

Version 0.1.0 is commit 032e6e2, and 0.2.0 is 102b087. The two `.jsonl` logs (made up), `by-hand.toml`, `every-key.toml`
and `mine.py` are inputs. The rest is the release's output.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import contract
import redis

import ctxcli

CENTURY = ("--summary-days", "36500", "--fact-days", "36500")


def run(*arguments):
    done = subprocess.run([sys.executable, "-m", "ctxcli", *arguments], capture_output=True, text=True)
    return SimpleNamespace(status=done.returncode, out=done.stdout)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def remember(place):
    assert run("trim", "chat.jsonl", "--max-tokens", "800", "--memory", place, "--user", "ann", *CENTURY).status == 0
    return json.loads(run("memory", "show", "--memory", place, "--user", "ann", "--json").out)


def record_redis():
    with tempfile.TemporaryDirectory() as folder:
        port = free_port()
        server = subprocess.Popen(["redis-server", "--port", str(port), "--bind", "127.0.0.1", "--dir", folder])
        try:
            time.sleep(1)
            shown = remember(f"redis://127.0.0.1:{port}")
            client = redis.Redis("127.0.0.1", port, decode_responses=True)
            return {"keys": {key: client.get(key) for key in client.scan_iter()}, "shown": shown}
        finally:
            server.kill()


def write_json(name, value):
    Path(name).write_text(json.dumps(value, indent=1, ensure_ascii=False) + "\n", "utf-8")


class Provider(BaseHTTPRequestHandler):
    """Answers each request with the reply that follows it in `chat.jsonl`."""

    def do_POST(self):
        size = len(self.rfile.read(int(self.headers["Content-Length"])))
        usage = {"prompt_tokens": size // 4, "completion_tokens": 20, "prompt_tokens_details": {"cached_tokens": 0}}
        body = {"model": "gpt-4o-mini", "choices": [{"message": self.server.reply}], "usage": usage}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


def record_proxy_log():
    lines = map(json.loads, Path("chat.jsonl").read_text("utf-8").splitlines())
    chat = [{"role": line["role"], "content": line["content"]} for line in lines]
    provider = HTTPServer(("127.0.0.1", 0), Provider)
    threading.Thread(target=provider.serve_forever, daemon=True).start()
    port = free_port()
    flags = f"--upstream http://127.0.0.1:{provider.server_port} --port {port} --max-tokens 800 --log proxy-log"
    with subprocess.Popen([sys.executable, "-m", "ctxcli", "serve", *flags.split()], stderr=subprocess.PIPE) as proxy:
        assert str(port).encode() in proxy.stderr.readline()
        for turn, provider.reply in enumerate(chat):
            if provider.reply["role"] == "assistant":
                body = json.dumps({"model": "gpt-4o-mini", "user": "ann", "messages": chat[:turn]}).encode()
                address = f"http://127.0.0.1:{port}/v1/chat/completions"
                urllib.request.urlopen(
                    urllib.request.Request(address, body, {"Content-Type": "application/json"})
                ).read()
        proxy.terminate()
        proxy.communicate()
    [log] = Path("proxy-log").iterdir()
    log.rename("proxy-log/log.jsonl")


def record(newer):
    """Writes into the working folder. `newer` includes what 0.2.0 added."""
    write_json("memory.json", remember("memory.db"))
    write_json("redis.json", record_redis())
    run("trim", "chat.jsonl", "-s", "summary", "--max-tokens", "800", "--keep-metadata", "-o", "noted.json")
    run("replay", "chat.jsonl", "-s", "window", "--max-tokens", "800", "--no-stable", "--save", "replay.json")
    tuned = run("tune", "chat.jsonl", "-s", "auto", "--max-tokens", "800", "--stable", "--min-retention", "0.1")
    Path("tuned.toml").write_text(tuned.out, "utf-8")
    assert run("trim", "chat.jsonl", "--config", "every-key.toml").status == 0
    commands, as_json, as_csv = contract.COMMANDS, contract.JSON_COMMANDS, contract.CSV_COMMANDS
    functions = ["count", "trim", "replay"]
    if newer:
        record_proxy_log()
        write_json("proxy-total.json", json.loads(run("count", "proxy-log", "--total").out))
        run("trim", "agent.jsonl", "-s", "mask", "--max-tokens", "1500", "--keep-metadata", "-o", "masked.json")
        commands, functions = commands + contract.NEWER_COMMANDS, [*functions, "show", "show_tool"]
        as_json, as_csv = as_json + contract.NEWER_JSON_COMMANDS, as_csv + contract.NEWER_CSV_COMMANDS
    recorded = {
        "flags": {command: contract.flags(run, command) for command in commands},
        "fields": {command: sorted(contract.fields(run, command)) for command in as_json},
        "columns": {command: contract.columns(run, command) for command in as_csv},
        "strategies": json.loads(run("strategies", "--json").out),
        "names": ctxcli.__all__,
        "functions": {name: contract.parameters(getattr(ctxcli, name)) for name in functions},
    }
    write_json("contract.json", recorded)


if __name__ == "__main__":
    version = ctxcli.__version__
    with tempfile.TemporaryDirectory() as folder:
        for name in ("chat.jsonl", "agent.jsonl"):
            shutil.copy(contract.DATA / name, folder)
        shutil.copy(contract.RELEASES[version] / "every-key.toml", folder)
        os.chdir(folder)
        record(newer=version != "0.1.0")
        inputs = shutil.ignore_patterns("chat.jsonl", "agent.jsonl")
        shutil.copytree(folder, contract.RELEASES[version], dirs_exist_ok=True, ignore=inputs)
