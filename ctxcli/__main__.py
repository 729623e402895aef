"""The process: `ctx`, or `python -m ctxcli`."""

import gc
import os
import signal
import sys

_ALLOCATIONS_PER_COLLECTION = 100_000
_SECONDS_TO_CLEAN_UP = 5


def main() -> None:
    # ctx makes many objects and few cycles. At Python's default pace the collector takes a fifth of a short run.
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    try:
        for stop in (signal.SIGTERM, signal.SIGHUP) if os.name == "posix" else ():
            if signal.getsignal(stop) is signal.SIG_DFL:  # nohup has one ignored
                signal.signal(stop, _unwind)
        from ctxcli.cli.main import run

        run()
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    finally:
        gc.freeze()  # spares a last collection on the way out


def _unwind(number: int, frame: object) -> None:
    """Exit as Ctrl-C does, which stops workers and removes drafts and temporary files."""
    signal.signal(number, signal.SIG_IGN)  # `timeout` sends it twice
    signal.alarm(_SECONDS_TO_CLEAN_UP)  # ends the process even if a stalled pipe holds up the last flush
    sys.exit(128 + number)


if __name__ == "__main__":
    main()
