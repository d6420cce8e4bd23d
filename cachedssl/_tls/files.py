"""What does this path hold, has that changed, and under which name does OpenSSL get it?

A Snapshot is *current* while its path still holds the same content. There are four ways to ask:

- `are_current` takes a new look, which usually costs one `stat`. A `touch` makes no difference.
- `are_current_and_untouched` is the same, but a `touch` makes it false.
- `stayed_current` is the strict check after a load. It always reads the file again.
- `were_current_when_last_seen` makes no system call. It goes by what other requests have seen.
"""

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
from typing import Dict, Union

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

AnyPath = Union[str, bytes, "os.PathLike[str]", "os.PathLike[bytes]"]


class Snapshot:
    """What a path held at one moment. For a directory, that is the names of its entries."""

    digest = ""
    entries: tuple[str, ...] = ()  # The names under which OpenSSL looks in a directory.
    problem: ContextError | None = None  # Why it cannot be loaded into a cached context.
    settled_at = 0.0  # From this time on, any write to the file changes its signature.
    hashed_at = float("-inf")  # When the content was last seen to have this digest.

    signature: tuple[int, ...] | None = None  # Its inode, size and times. None if it is missing.
    size = 0
    is_directory = False
    has_exact_times = False

    def __init__(self, path: str, status: os.stat_result | None) -> None:
        self.path = path
        if status is None:
            return
        self.signature = _signature(status)
        self.size = status.st_size
        self.is_directory = stat.S_ISDIR(status.st_mode)
        # A write can hide from times that count whole seconds. Windows leaves ctime alone.
        has_fractions = _last_write(status) % 10**9 != 0
        self.has_exact_times = has_fractions and os.name != "nt"

    @property
    def is_sound_file(self) -> bool:
        return not (self.problem or self.is_directory)

    @property
    def has_met_a_shortage(self) -> bool:
        """Whether its problem is that the process had no descriptor or memory left, which passes.

        Of the errors that a snapshot can have, only that one is raised with a cause.
        """
        return self.problem is not None and self.problem.__cause__ is not None

    def is_current(self) -> bool:
        """True if that is known without a new snapshot. Every request asks this, in `snapshot`.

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

    def stayed_current(self) -> bool:
        """Whether the path held this content during the whole of a load that has just ended.

        It is read again, whatever its timestamps say. The signature has to be the same too, since
        content may have been swapped and put back.
        """
        now = _take(self.path)
        return now.signature == self.signature and now.digest == self.digest

    def wait_until_settled(self) -> None:
        """Wait until the file clock has moved on, so that any write changes the signature.

        Without this, a swap and its undoing within one tick would go unseen by `stayed_current`.
        """
        seconds = self.settled_at - time.monotonic()
        if seconds > 0:
            time.sleep(min(seconds, _TICK_SECONDS))

    def name_to_load(self) -> str:
        return fixed_name(self.path) or self.path

    def read(self) -> bytes:
        data, _ = read_file(self.name_to_load(), self.path)
        return data

    def peek(self) -> bytes:
        """What the file holds now, or nothing if it cannot be read."""
        if not self.is_sound_file:
            return b""
        return read_quickly(self.path, self.size or MAX_BYTES)


Files = Dict[str, Snapshot]

_NEVER_SEEN = Snapshot("", None)
_latest: OrderedDict[str, Snapshot] = OrderedDict()  # Of the paths that could be read.
_copies: OrderedDict[str, bytes] = OrderedDict()  # By digest, so paths with one content share one.


def snapshot(path: str) -> Snapshot:
    """What the path holds now. The same object is returned until the path is touched."""
    known = _latest.get(path, _NEVER_SEEN)
    if known.is_current():
        return known
    return _take(path)


def are_current(files: Files) -> bool:
    """Whether each path still holds the same content. A `touch` is no change."""
    return all(snapshot(path).digest == file.digest for path, file in files.items())


def are_current_and_untouched(files: Files) -> bool:
    """The same, but a `touch` counts too: a new look would give these very snapshots."""
    return all(snapshot(path) is file for path, file in files.items())


def stayed_current(files: Files) -> bool:
    return all(file.stayed_current() for file in files.values())


def were_current_when_last_seen(files: Files) -> bool:
    """False once any request has seen other content at one of the paths."""
    return all(_latest.get(path, file).digest == file.digest for path, file in files.items())


def forget() -> None:
    _latest.clear()
    _copies.clear()


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _has_digest(data: bytes, digest: str) -> bool:
    """It keeps a copy of a big bundle, to compare with next time. A key is never copied."""
    if data == _copies.get(digest):
        return True
    if digest_of(data) != digest:
        return False
    if len(data) in _COPIED_SIZES and blocks.has_only_certificates(data):
        remember(_copies, digest, data, _MAX_COPIES)
    return True


def signature(path: str) -> tuple[int, ...] | None:
    status = status_of(path)
    if status is None:
        return None
    return _signature(status)


def _signature(status: os.stat_result) -> tuple[int, ...]:
    if stat.S_ISFIFO(status.st_mode):  # Using a pipe changes its times.
        return status.st_dev, status.st_ino
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _take(path: str) -> Snapshot:
    """Read the path, and record what it holds as the latest that is known."""
    status = status_of(path)
    known = _latest.get(path, _NEVER_SEEN)
    try:
        file, written_at = _hash(path, status)
    except ContextError as problem:
        return _unreadable(Snapshot(path, status), problem, known)
    if known.signature == file.signature and known.digest == file.digest:
        file = known  # Requests hold it, and it need be hashed only once for all of them.
    was_just_written = abs(time.time() - written_at) < _TICK_SECONDS
    if was_just_written:
        file.settled_at = time.monotonic() + _TICK_SECONDS
    else:
        file.hashed_at = time.monotonic()
    remember(_latest, path, file, MAX_PATHS)
    return file


def _unreadable(file: Snapshot, problem: ContextError, known: Snapshot) -> Snapshot:
    """On stock an open connection needs no file. So a file that is only locked keeps its digest."""
    file.problem = problem.with_traceback(None)
    if known.signature == file.signature:
        file.digest = known.digest
    else:
        file.digest = repr(file.signature)
    return file


def _hash(path: str, status: os.stat_result | None) -> tuple[Snapshot, float]:
    """A snapshot with its digest, and the time of the last write that it reflects."""
    if status is None:
        raise MissingFile(path, path)
    if _is_descriptor(path) or stat.S_ISFIFO(status.st_mode):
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


def _is_descriptor(path: str) -> bool:
    """On macOS and the BSDs, opening /dev/fd/N duplicates N, so hashing would consume it."""
    if sys.platform in ("linux", "win32"):
        return False
    name = fixed_name(path) or path
    return name.startswith("/dev/fd/")


def _hash_directory(path: str, status: os.stat_result) -> tuple[Snapshot, float]:
    """The signature is in the digest, so that an entry which is renamed into place counts."""
    directory = Snapshot(path, status)
    try:
        names = os.listdir(path)
    except OSError as error:
        raise_unless_about_a_file(error)
        raise Uncacheable("a CA directory cannot be listed", "Check its permissions.") from None
    directory.entries = tuple(sorted(filter(HASHED_NAME.fullmatch, names)))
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
    given = status_of(path)
    found = status_of(resolved)
    if given is None or found is None or not os.path.samestat(given, found):
        return None
    return resolved


def status_of(path: str) -> os.stat_result | None:
    """None where os.path.exists says False."""
    try:
        return os.stat(path)
    except OSError as error:
        if error.filename is None:  # A signal handler raised it.
            raise
        return None
    except ValueError:  # The path has a null byte.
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
