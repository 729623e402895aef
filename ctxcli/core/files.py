"""Reading the small files that users name, and writing files so that none is ever left half done."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, cast

from ctxcli.core.errors import CtxError
from ctxcli.core.guard import running_guard

_OTHER_COMPRESSIONS = (".zst", ".bz2", ".xz", ".zip")
_OPEN_STREAMS = ("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/self/fd/")


def read_text(path: Path) -> str:
    """A settings or side file, perhaps gzipped: UTF-8, or UTF-16 or UTF-32 with a byte-order mark."""
    import gzip
    import zlib
    from json import detect_encoding

    running_guard().reads(path, "a file that this command reads")
    try:
        data = path.read_bytes()
        data = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
        return data.decode(detect_encoding(data))
    except (OSError, EOFError, zlib.error) as error:
        raise CtxError(f"cannot read it: {getattr(error, 'strerror', None) or error}", str(path)) from error
    except UnicodeDecodeError as error:
        raise CtxError("it is not UTF-8 text", str(path), "Save it as UTF-8.") from error


@contextmanager
def atomic_write(path: Path, mode: int = 0o666) -> Iterator[BinaryIO]:
    """A stream whose bytes replace `path` only if the block ends without an error. A `.gz` file is compressed.

    A new file gets `mode`, less the umask. An existing one keeps its own. A command's guard can narrow either.
    """
    if path.suffix.lower() in _OTHER_COMPRESSIONS:
        raise CtxError(f"cannot write a {path.suffix} file", str(path), "End the name in .gz, or pipe the output.")
    try:
        with _replacing(path, mode) as stream:
            if path.suffix.lower() != ".gz":
                yield stream
                return
            import gzip

            with gzip.GzipFile("", "wb", fileobj=stream, mtime=0) as packed:  # no name or time, so that runs repeat
                yield cast(BinaryIO, packed)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise CtxError(f"cannot write it: {error.strerror}", str(path)) from error


@contextmanager
def _replacing(path: Path, mode: int) -> Iterator[BinaryIO]:
    try:
        existing = path.stat()
    except FileNotFoundError:
        existing = None
    # A device or a pipe cannot be replaced, and neither can the file that /dev/stdout has been redirected to.
    if existing and (not stat.S_ISREG(existing.st_mode) or str(path).startswith(_OPEN_STREAMS)):
        with path.open("ab") as stream:
            yield stream
        return
    guard, target = running_guard(), path.resolve()
    draft = target.with_name(f".ctx-{os.urandom(6).hex()}.tmp")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        if existing and hasattr(os, "chown"):
            with suppress(PermissionError):  # so that the program whose log this is can still append to it
                os.chown(draft, existing.st_uid, existing.st_gid)
        wanted = stat.S_IMODE(existing.st_mode) if existing else mode & ~_umask()
        with suppress(PermissionError):  # some file systems have no modes
            draft.chmod(wanted & guard.permitted_mode(path, draft.stat().st_gid))
        guard.check_unchanged(path)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _umask() -> int:
    mask = os.umask(0o077)  # it can be read only by setting it
    os.umask(mask)
    return mask
