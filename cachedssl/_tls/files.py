"""Has this file changed?"""

from __future__ import annotations

import hashlib
import os
import stat
import sys
import time
from collections import OrderedDict
from contextlib import suppress
from typing import Dict, Tuple

from .._errors import BadFile, ContextError, MissingFile, Uncacheable, Unshareable
from .._locking import lock, remember, single_flight
from . import disk, names

# Timestamps can hide a change, so unchanged ones are believed for this long only.
_RECHECK_SECONDS = 1.0
# File times come from a coarse clock: two writes within one tick leave the same signature.
_TICK_SECONDS = 0.02
# Reading more entries than this every second would cost more than stock does.
_MAX_ENTRIES_READ = 256

Signature = Tuple[int, ...]


class Snapshot:
    """What a path held at one moment."""

    digest = ""
    problem: ContextError | None = None  # Why it cannot be loaded into a cached context.
    settled_at = 0.0
    hashed_at = float("-inf")

    def __init__(self, path: str, status: os.stat_result | None) -> None:
        self.path = path
        self.signature: Signature | None = None
        self.size = 0
        self.is_directory = False
        if status is not None:
            self.signature = _signature(status)
            self.size = status.st_size
            self.is_directory = stat.S_ISDIR(status.st_mode)

    def is_current(self) -> bool:
        """The check that every request makes: a stat, and once a second a hash."""
        now = time.monotonic()
        status = disk.status_of(self.path)
        if self.problem or status is None or _signature(status) != self.signature:
            return False
        if 0 < now - self.hashed_at < _RECHECK_SECONDS:  # A clock that has stopped proves nothing.
            return True
        if now < self.settled_at or self.is_directory:
            return False
        data = disk.read_quickly(self.path, self.size + 1)
        if data is None or digest_of(data) != self.digest:
            return False
        self.hashed_at = now
        return True

    def has_changed(self) -> bool:
        """The thorough check, made after a load."""
        now = _take(self.path)
        return (now.signature, now.digest) != (self.signature, self.digest)

    def wait_until_settled(self) -> None:
        """After this, any write changes the signature."""
        seconds = self.settled_at - time.monotonic()
        if seconds > 0:
            time.sleep(min(seconds, _TICK_SECONDS))

    def name_to_load(self) -> str:
        return names.resolve(self.path, self.is_directory) or self.path

    def read(self) -> bytes:
        data, _ = disk.read(self.name_to_load(), self.path)
        return data


Files = Dict[str, Snapshot]

_latest: OrderedDict[str, Snapshot] = OrderedDict()  # Only those that could be read.
rotations = 0  # How often a path was found to hold other content than before.


def snapshot(path: str) -> Snapshot:
    known = _latest.get(path)
    if known is not None and known.is_current():
        return known
    if not os.path.isdir(path):
        return _take(path)
    return single_flight(path, lambda: _take_unless_current(path))  # It can take a while.


def was_readable(path: str) -> bool:
    return path in _latest


def have_changed(files: Files) -> bool:
    return any(file.has_changed() for file in files.values())


def are_superseded(files: Files) -> bool:
    """Whether anyone has since seen other content at one of the paths. It makes no system call."""
    for path, file in files.items():  # noqa: SIM110  A generator costs every request more.
        if _latest.get(path, file).digest != file.digest:
            return True
    return False


def forget() -> None:
    with lock:
        _latest.clear()


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def signature(path: str) -> Signature | None:
    status = disk.status_of(path)
    return None if status is None else _signature(status)


def _signature(status: os.stat_result) -> Signature:
    if stat.S_ISFIFO(status.st_mode):  # Using a pipe changes its times.
        return status.st_dev, status.st_ino
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _take_unless_current(path: str) -> Snapshot:
    known = _latest.get(path)
    if known is not None and known.is_current():
        return known
    return _take(path)


def _take(path: str) -> Snapshot:
    global rotations
    started = time.monotonic()
    status = disk.status_of(path)
    known = _latest.get(path)
    try:
        file, written_at = _hash(path, status)
    except ContextError as problem:
        return _with_problem(Snapshot(path, status), problem, known)
    if known is not None and (known.signature, known.digest) == (file.signature, file.digest):
        file = known  # Requests hold it, and it need be hashed only once for all of them.
    if abs(time.time() - written_at) < _TICK_SECONDS:
        file.settled_at = time.monotonic() + _TICK_SECONDS
    elif file.is_directory:  # On a slow file system, the look itself can take longer than that.
        file.hashed_at = time.monotonic()
    else:
        file.hashed_at = started
    with lock:
        remember(_latest, path, file, limit=4096)
        if known is not None and known.digest != file.digest:
            rotations += 1
    return file


def _with_problem(file: Snapshot, problem: ContextError, known: Snapshot | None) -> Snapshot:
    file.problem = problem.with_traceback(None)
    file.digest = repr(file.signature)
    # An open connection needs no file on stock, so it outlives a file that is only unreadable.
    if known is not None and known.signature == file.signature:
        file.digest = known.digest
    return file


def _hash(path: str, status: os.stat_result | None) -> tuple[Snapshot, float]:
    """A snapshot with its digest, and the time of the last write that it reflects."""
    if status is None:
        raise MissingFile(path, path)
    if stat.S_ISFIFO(status.st_mode) or _shares_its_offset(path):
        reason = "a pipe or an open descriptor can be read only once"
        raise Uncacheable(reason, "Name a regular PEM file instead.")
    if stat.S_ISDIR(status.st_mode):
        return _hash_directory(path, status)
    data, opened = disk.read(path, path)
    # On Windows, fstat and stat mean different things by ctime (cpython 157671). The earlier stat
    # is safe to keep: if the file has changed since, the signature just fails to match next time.
    if _signature(opened)[:-1] != _signature(status)[:-1]:
        status = opened
    file = Snapshot(path, status)
    file.digest = digest_of(data)
    return file, _last_write(opened) / 1e9


def _hash_directory(path: str, status: os.stat_result) -> tuple[Snapshot, float]:
    """OpenSSL reads entries during handshakes and keeps them. So a context belongs to one directory
    in one state: never to a copy, nor to the same content after a change that was undone.
    """
    resolved = names.resolve(path, is_directory=True)
    if resolved is None:
        reason = "OpenSSL cannot be given a fixed name for the CA directory"
        raise Unshareable(reason, f"Use a bundle file, or a plain path with no '{os.pathsep}'.")
    directory = Snapshot(path, status)
    state: list[object] = [resolved, directory.signature]
    writes = [_last_write(status)]
    entries = disk.hashed_entries(resolved)
    for name in entries:
        entry = resolved + os.sep + name
        entry_status = disk.status_of(entry)
        if entry_status is None:  # OpenSSL passes over an entry that it cannot read.
            continue
        state.append((name, _signature(entry_status)))
        writes.append(_last_write(entry_status))
        has_coarse_times = writes[-1] % 10**9 == 0
        if has_coarse_times or len(entries) <= _MAX_ENTRIES_READ:
            with suppress(BadFile):
                state.append(digest_of(disk.read(entry, entry)[0]))
    directory.digest = "directory:" + digest_of(ascii(state).encode())
    return directory, max(writes) / 1e9


def _last_write(status: os.stat_result) -> int:
    return max(status.st_ctime_ns, status.st_mtime_ns)


def _shares_its_offset(path: str) -> bool:
    """On macOS and the BSDs, opening /dev/fd/N duplicates N, so hashing would consume it."""
    if sys.platform.startswith(("linux", "win32")):
        return False
    resolved = names.resolve(path, is_directory=False) or path
    return resolved.startswith("/dev/fd/")
