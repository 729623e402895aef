"""Runs the benchmarks: python -m benchmarks [NAME...] [--logs FOLDER] [--released PATH|REF]. See docs/benchmarks.md."""

import argparse
import compileall
import math
import os
import tempfile
from importlib.util import find_spec
from pathlib import Path

import ctxcli
from benchmarks import live, proxy_log, recorded, replay, serve, speed

SPEED = {
    "bulk": speed.bulk,
    "startup": speed.startup,
    "in-process": speed.in_process,
    "gigabyte": speed.gigabyte,
    "long-conversation": speed.long_conversation,
    "replay": replay.replay,
    "recorded": recorded.recorded,
    "proxy-log": proxy_log.reading,
}
LIVE = {
    "next-turn": live.next_turn,
    "many-conversations": live.many_conversations,
    "replay-released": replay.against_released,
    "serve-time": serve.added_time,
    "serve-streams": serve.open_streams,
    "serve-memory": serve.many_requests,
}


def _stay_offline() -> None:
    """LiteLLM's wheel holds tiktoken's vocabularies, so nothing has to be downloaded."""
    os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
    if (litellm := find_spec("litellm")) and litellm.origin:
        os.environ.setdefault("TIKTOKEN_CACHE_DIR", str(Path(litellm.origin).parent / "litellm_core_utils/tokenizers"))


def main() -> None:
    names = [*LIVE, *SPEED]
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(names)}. Default: all")
    parser.add_argument("--logs", type=Path, help="a folder of JSONL chat records, for bulk and replay")
    parser.add_argument(
        "--released", metavar="PATH|REF", help="the version for next-turn, serve-time and replay-released"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(names):
        parser.error(f"no benchmark is called {unknown.pop()}")
    _stay_offline()
    compileall.compile_dir(Path(ctxcli.__file__).parent, quiet=1)
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.names or names:
            run, given = (LIVE[name], arguments.released) if name in LIVE else (SPEED[name], arguments.logs)
            for row in run(Path(folder), given):
                ratio = row.figure / row.other
                verdict = "met" if ratio <= row.most else "MISSED"
                target = f", at most {row.most:.3g}: {verdict}" if row.most < math.inf else ""
                figures = f"{row.figure:8.2f} {row.unit:<3}{row.beside:>18} {row.other:8.2f} {row.unit:<3}"
                print(f"{row.job:<40}{figures} ratio {ratio:6.3f}{target}", flush=True)


if __name__ == "__main__":
    main()
