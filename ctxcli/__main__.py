"""The process: `ctx`, or `python -m ctxcli`."""

import gc

_ALLOCATIONS_PER_COLLECTION = 100_000


def main() -> None:
    # ctx makes many objects and few cycles. At Python's default pace the collector takes a fifth of a short run.
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    from ctxcli.cli.main import run

    try:
        run()
    finally:
        gc.freeze()  # spares a last collection on the way out


if __name__ == "__main__":
    main()
