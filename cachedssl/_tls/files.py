"""What does this path hold, has that changed, and under which name does OpenSSL get it?"""

from __future__ import annotations

import errno
import hashlib
import io
import os
import re
import ssl
import stat
import sys
import time
from collections import OrderedDict
from importlib import import_module
from typing import Dict

from .._errors import BadFile, ContextError, LockedFile, MissingFile, Uncacheable
from .._formats import blocks
from .._locking import remember

# Timestamps can hide a change, so unchanged ones are believed for this long only.
_RECHECK_SECONDS = 1.0
# File times come from a coarse clock: two writes within one tick leave the same signature.
_TICK_SECONDS = 0.02
# Comparing a bundle with a copy of it costs less than hashing it. A smaller file hashes quickly.
_COPIED_SIZES = range(16 * 1024, 1024 * 1024)
_MAX_COPIES = 16

_MAX_LENGTH = 240 if sys.platform == "win32" else 1000  # Short of each system's limit for a path.
MAX_PATHS = 16384  # How many the package's tables remember.
MAX_BYTES = 16 * 1024 * 1024
# How OpenSSL fails on a file that was readable a moment ago. On Windows, the second is a sharing
# violation.
BEING_REPLACED = (FileNotFoundError, PermissionError)

# What `os` wraps. pyfakefs replaces `os`, but OpenSSL reads the real files, and so must we.
real_os = import_module(os.name)
HASHED_NAME = re.compile(r"[0-9a-f]{8}\.r?\d+", re.IGNORECASE)


class Snapshot:
    """What a path held at one moment. For a directory, that is the names of its entries."""

    digest = ""
    entries: tuple[str, ...] = ()  # The names under which OpenSSL looks in a directory.
    problem: ContextError | None = None  # Why it cannot be loaded into a cached context.
    settled_at = 0.0
    hashed_at = float("-inf")

    def __init__(self, path: str, status: os.stat_result | None) -> None:
        self.path = path
        self.signature = _signature(status) if status else None
        self.size = status.st_size if status else 0
        self.is_directory = bool(status and stat.S_ISDIR(status.st_mode))
        # A write can hide from times that count whole seconds. Windows leaves ctime alone.
        self.has_exact_times = bool(status and _last_write(status) % 10**9) and os.name != "nt"

    @property
    def is_sound_file(self) -> bool:
        return not (self.problem or self.is_directory)

    def is_current(self) -> bool:
        """Whether the path is known to hold what it held. Every request asks this.

        A `stat` shows most changes. Timestamps can hide a write, so once a second the content is
        compared too. Without this check, a replaced CA or identity would stay in use.
        """
        now = time.monotonic()
        if self.problem or signature(self.path) != self.signature:
            return False
        if 0 < now - self.hashed_at < _RECHECK_SECONDS:  # A clock that has stopped proves nothing.
            return True
        if now < self.settled_at:
            return False
        if self.is_directory:  # Its times show a new or missing entry, once it has settled.
            return self.has_exact_times and self.hashed_at >= self.settled_at
        if not _has_digest(read_quickly(self.path, self.size + 1), self.digest):
            return False
        self.hashed_at = now
        return True

    def has_changed(self) -> bool:
        """Read the path again, whatever its timestamps say. It is called after a load.

        The signature counts too, so that content which was swapped and put back is a change.
        """
        now = _take(self.path)
        return (now.signature, now.digest) != (self.signature, self.digest)

    def wait_until_settled(self) -> None:
        """Wait until the file clock has moved on, so that any write changes the signature.

        Without this, a swap and its undoing within one tick would go unseen by `has_changed`.
        """
        if (seconds := self.settled_at - time.monotonic()) > 0:
            time.sleep(min(seconds, _TICK_SECONDS))

    def name_to_load(self) -> str:
        return fixed_name(self.path) or self.path

    def read(self) -> bytes:
        return read_file(self.name_to_load(), self.path)[0]

    def peek(self) -> bytes:
        """What the file holds now, or nothing if it cannot be read."""
        return read_quickly(self.path, self.size or MAX_BYTES) if self.is_sound_file else b""


Files = Dict[str, Snapshot]

_NEVER_SEEN = Snapshot("", None)
_latest: OrderedDict[str, Snapshot] = OrderedDict()  # Of the paths that could be read.
_copies: OrderedDict[str, bytes] = OrderedDict()  # By digest, so paths with one content share one.


def snapshot(path: str) -> Snapshot:
    known = _latest.get(path, _NEVER_SEEN)
    return known if known.is_current() else _take(path)


def are_current(files: Files) -> bool:
    """Whether each path still holds the same content. A `touch` is no change."""
    return all(snapshot(path).digest == file.digest for path, file in files.items())


def are_latest(files: Files) -> bool:
    """Whether a new look would give these very snapshots. It also renews the process's record."""
    return all(snapshot(path) is file for path, file in files.items())


def have_changed(files: Files) -> bool:
    return any(file.has_changed() for file in files.values())


def are_superseded(files: Files) -> bool:
    """Whether anyone has since seen other content at one of the paths. It makes no system call."""
    return any(_latest.get(path, file).digest != file.digest for path, file in files.items())


def forget() -> None:
    _latest.clear()
    _copies.clear()


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _has_digest(data: bytes, digest: str) -> bool:
    """Keeps a copy for the next time, but only of a file whose blocks are all certificates."""
    if data == _copies.get(digest):
        return True
    if digest_of(data) != digest:
        return False
    if len(data) in _COPIED_SIZES and blocks.has_only_certificates(data):
        remember(_copies, digest, data, _MAX_COPIES)
    return True


def signature(path: str) -> tuple[int, ...] | None:
    status = status_of(path)
    return None if status is None else _signature(status)


def _signature(status: os.stat_result) -> tuple[int, ...]:
    if stat.S_ISFIFO(status.st_mode):  # Using a pipe changes its times.
        return status.st_dev, status.st_ino
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _take(path: str) -> Snapshot:
    status = status_of(path)
    known = _latest.get(path, _NEVER_SEEN)
    try:
        file, written_at = _hash(path, status)
    except ContextError as problem:
        file = Snapshot(path, status)
        file.problem = problem.with_traceback(None)
        # An open connection needs no file on stock, so it outlives a file that is only unreadable.
        file.digest = known.digest if known.signature == file.signature else repr(file.signature)
        return file
    if (known.signature, known.digest) == (file.signature, file.digest):
        file = known  # Requests hold it, and it need be hashed only once for all of them.
    if abs(time.time() - written_at) < _TICK_SECONDS:
        file.settled_at = time.monotonic() + _TICK_SECONDS
    else:
        file.hashed_at = time.monotonic()
    remember(_latest, path, file, MAX_PATHS)
    return file


def _hash(path: str, status: os.stat_result | None) -> tuple[Snapshot, float]:
    """A snapshot with its digest, and the time of the last write that it reflects."""
    if status is None:
        raise MissingFile(path, path)
    # On macOS and the BSDs, opening /dev/fd/N duplicates N, so hashing would consume it.
    name = "" if sys.platform in ("linux", "win32") else fixed_name(path) or path
    if stat.S_ISFIFO(status.st_mode) or name.startswith("/dev/fd/"):
        raise Uncacheable("a pipe or a descriptor can be read only once", "Name a regular file.")
    if stat.S_ISDIR(status.st_mode):
        return _hash_directory(path, status)
    data, opened = read_file(path, path)
    # On Windows, fstat and stat mean different things by ctime (cpython 157671). The earlier stat
    # is safe to keep: if the file has changed since, the signature just fails to match next time.
    if _signature(opened)[:-1] != _signature(status)[:-1]:
        status = opened
    file = Snapshot(path, status)
    file.digest = digest_of(data)
    return file, _last_write(opened) / 1e9


def _hash_directory(path: str, status: os.stat_result) -> tuple[Snapshot, float]:
    """The signature is in the digest, so that an entry which is renamed into place counts."""
    directory = Snapshot(path, status)
    try:
        directory.entries = tuple(sorted(filter(HASHED_NAME.fullmatch, os.listdir(path))))
    except OSError as error:
        raise_unless_about_a_file(error)
        raise Uncacheable("a CA directory cannot be listed", "Check its permissions.") from None
    state = repr((directory.signature, directory.entries))
    directory.digest = "directory:" + digest_of(state.encode())
    return directory, _last_write(status) / 1e9


def _last_write(status: os.stat_result) -> int:
    return max(status.st_ctime_ns, status.st_mtime_ns)


def fixed_name(path: str) -> str | None:
    """The absolute name without symlinks, or None if only `path` is sure to mean what it does.

    OpenSSL is given that name, so that a link which is swapped and restored during a load cannot
    fool the check that follows the load.
    """
    try:
        resolved = os.path.realpath(path)
    except (FileNotFoundError, PermissionError):  # The working directory is gone or out of reach.
        return None
    if resolved == path:
        return resolved
    encoded = resolved.encode("utf-8", "replace")  # As pyOpenSSL does.
    if encoded != os.fsencode(resolved) or len(encoded) > _MAX_LENGTH:
        return None
    # The kernel follows links under /proc and /dev/fd to other files than their text names.
    given, found = status_of(path), status_of(resolved)
    return resolved if given and found and os.path.samestat(given, found) else None


def status_of(path: str) -> os.stat_result | None:
    """None where os.path.exists says False."""
    try:
        return os.stat(path)
    except (OSError, ValueError) as error:  # The second is for a null byte in the path.
        if isinstance(error, OSError) and error.filename is None:  # A signal handler raised it.
            raise
        return None


def read_file(path: str, name: str) -> tuple[bytes, os.stat_result]:
    """A regular file's content, and the status of the very file that was read."""
    status = status_of(path)
    if status and not stat.S_ISREG(status.st_mode):
        raise BadFile(f"Cannot use {name}: it is not a regular file. Name a PEM file.", name)
    if status and status.st_size > MAX_BYTES:
        raise BadFile(f"Cannot use {name}: it is over 16 MiB. Check the path.", name)
    try:
        with io.BufferedReader(io.FileIO(path)) as file:  # Not `open`, which tests replace.
            opened = real_os.fstat(file.fileno())
            size = opened.st_size or MAX_BYTES  # Some virtual files report no size.
            return file.read(min(size, MAX_BYTES)), opened
    except OSError as error:
        raise_unless_about_a_file(error)
        fix = "Check the path and its permissions, and that no other program has it locked"
        raise LockedFile(f"Cannot read {name}: {error.strerror}. {fix}.", name) from None


def read_quickly(path: str, size: int) -> bytes:
    """With as few system calls as can be, since every warm Session's files pay for it."""
    try:
        with io.FileIO(path) as file:
            return file.read(size)
    except OSError as error:
        if error.filename is None:  # A signal handler raised it.
            raise
        return b""


def is_refusal(error: OSError) -> bool:
    """Whether OpenSSL refused the content. From a pipe, Python reports its failed seek instead."""
    return isinstance(error, ssl.SSLError) or error.errno == errno.ESPIPE


def raise_unless_about_a_file(error: OSError) -> None:
    """A signal handler's exception, or a shortage in the process, says nothing about a file."""
    if error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM):
        raise Uncacheable("the process is out of files or memory", "Raise its limits.") from error
    if error.filename is None:
        raise error
