"""Reading and writing the files that users name.

No output is left half done, replaces a file that the command reads, or is more readable than its inputs.
"""

import filecmp
import os
import signal
import stat
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO, cast

from ctxcli.core.errors import CtxError

_OTHER_COMPRESSIONS = (".zst", ".bz2", ".xz", ".zip")
_OPEN_STREAMS = ("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/self/fd/")
Identity = tuple[int, int] | str

_OTHERS, _GROUP = 0o007, 0o070
_running: ContextVar["Guard | None"] = ContextVar("guard", default=None)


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
        guard.check_replaceable(path, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _umask() -> int:
    mask = os.umask(0o077)  # it can be read only by setting it
    os.umask(mask)
    return mask


class Guard:
    """The inputs and outputs of one command. Files are compared by identity, so no link or spelling hides one."""

    def __init__(self, outputs: Mapping[str, Path]) -> None:
        """`outputs` holds each file to write, by its flag. Raises `CtxError` if one of them cannot be written."""
        self._outputs = outputs
        self.piped_from: list[Path] = []  # the outputs that hold what was piped in
        self._inputs: set[str | Path | int] = set()  # paths, and descriptors of open files
        self._flags: dict[Identity, str] = {}
        self._replaced: dict[Path, tuple[int, ...]] = {}  # inputs that an output replaces, as they were at the start
        for flag, path in outputs.items():
            _check_writable(path)
            if (key := identity(path)) and (other := self._flags.setdefault(key, flag)) != flag:
                raise CtxError(f"both {other} and {flag} would write it", str(path), "Name two files.")

    @contextmanager
    def running(self) -> Iterator[None]:
        """Within the block, `read_text` and `atomic_write` report every file to this guard."""
        token = _running.set(self)
        try:
            yield
        finally:
            _running.reset(token)

    def reads(self, file: str | Path | int, role: str, replaceable_by: str | None = None) -> None:
        """Records an input, which errors call `role`.

        Raises `CtxError` if it is one of the outputs, other than that of the flag `replaceable_by`.
        """
        if not self._outputs or file in self._inputs:
            return
        if (key := identity(file)) and (flag := self._flags.get(key)):
            path = self._outputs[flag]
            if flag != replaceable_by:
                raise CtxError(f"it is {role}, and {flag} would overwrite it", str(path), "Name another file.")
            self._replaced[path] = _state(path)
        self._inputs.add(file)

    def permitted_mode(self, output: Path, group: int) -> int:
        """The permission bits that an output owned by `group` may have, given the most private input."""
        mode = 0o777
        if output not in self._outputs.values():
            return mode
        folders: set[Path] = set()
        for file in self._inputs:
            with suppress(OSError):
                status = os.stat(file)
                if stat.S_ISREG(status.st_mode) and status.st_nlink:  # a here-document has no name
                    mode &= _shared_with(status, group, stat.S_IROTH)
                    folders.update(() if isinstance(file, int) else Path(file).resolve().parents)
        for folder in folders.difference(output.resolve().parents):  # a closed folder makes its files private
            mode &= _shared_with(folder.stat(), group, stat.S_IXOTH)
        return mode

    def check_replaceable(self, output: Path, draft: Path) -> None:
        """Raises `CtxError` if putting `draft` in place of `output` would lose a piped log, or another's writes."""
        if output in self.piped_from and not filecmp.cmp(output, draft, shallow=False):
            hint = "Name another file. To trim a log in place, give its path in place of the pipe."
            raise CtxError("it holds the log that was piped in, so it is left as it was", str(output), hint)
        if output not in self._replaced:
            return
        if _is_open_for_writing(output):
            cause = "another program has it open, and what that writes next would be lost, so it is left as it was"
            raise CtxError(cause, str(output), "Have that program close it, or write to another file.")
        if _state(output) != self._replaced[output]:
            raise CtxError("it changed after it was read, so it is left as it is", str(output), "Try again.")


def running_guard() -> Guard:
    """The guard of the running command. Python callers name no outputs, so theirs is empty."""
    return _running.get() or Guard({})


def identity(file: str | Path | int) -> Identity | None:
    """A value that is equal for all names of one file, even one yet to be made. A device or a pipe has none."""
    try:
        status = os.stat(file)
    except (OSError, ValueError):
        return None if isinstance(file, int) else os.path.realpath(file)
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None


def _check_writable(path: Path) -> None:
    if os.path.isdir(path):
        raise CtxError("cannot write it: it is a folder", str(path), "Name a file.")
    if not os.path.isdir(path.parent):
        raise CtxError("cannot write it: its folder does not exist", str(path))
    if os.path.exists(path) and not os.access(path, os.W_OK):
        raise CtxError("cannot write it: it is read-only", str(path))


def _shared_with(status: os.stat_result, group: int, access: int) -> int:
    """A mask without the group or the others, where they lack `access` (one of the others' bits) to this file."""
    others = bool(status.st_mode & access)
    members = bool(status.st_mode & access << 3) if status.st_gid == group else others
    return stat.S_IRWXU | (_GROUP if members else 0) | (_OTHERS if others else 0)


def _state(path: Path) -> tuple[int, ...]:
    with suppress(OSError):
        status = path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns
    return ()


def _is_open_for_writing(path: Path) -> bool:
    """Linux refuses a read lease on such a file. Other systems cannot tell."""
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError), path.open("rb") as stream:
            fcntl.fcntl(stream, fcntl.F_SETSIG, signal.SIGURG)  # the usual signal for a broken lease is fatal
            try:
                fcntl.fcntl(stream, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            except BlockingIOError:
                return True
    return False
