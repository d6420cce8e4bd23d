"""Has this file changed?"""

from __future__ import annotations

import errno
import hashlib
import os
import re
import ssl
import stat
import sys
import time
from collections import OrderedDict
from contextlib import suppress
from typing import Dict

from .._errors import BadFile, MissingFile, Refused, Uncacheable
from .._locking import lock, remember

MAX_BYTES = 16 * 1024 * 1024
HASHED_NAME = r"[0-9a-f]{8}\.r?\d+"

# Timestamps can hide a change, so unchanged ones are believed for this long only.
_RECHECK_SECONDS = 1.0
# File times come from a coarse clock: two writes within one tick leave the same signature.
_TICK_SECONDS = 0.02
_USE_A_FILE = "Name a regular PEM file instead."


class Snapshot:
    """What a path held at one moment."""

    digest = ""
    problem: Refused | None = None  # Why it cannot be loaded.
    settled_at = expires_at = 0.0

    def __init__(self, path: str, status: os.stat_result | None) -> None:
        self.path, self.signature = path, status and _signature(status)
        self.size = status.st_size if status else 0
        self.is_directory = bool(status and stat.S_ISDIR(status.st_mode))

    def is_current(self) -> bool:
        """The check that every request makes: a stat, and once a second a hash."""
        now = time.monotonic()
        if self.problem or signature(self.path) != self.signature:
            return False
        if now >= self.expires_at:
            if now < self.settled_at or self.is_directory or self._hash_again() != self.digest:
                return False
            self.expires_at = now + _RECHECK_SECONDS
        return True

    def _hash_again(self) -> str | None:
        """With as few system calls as can be, since every warm Session's files pay for it."""
        try:
            descriptor = os.open(self.path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
        except OSError as error:
            if error.filename is None:  # A signal handler raised it.
                raise
            return None
        try:
            return digest_of(os.read(descriptor, self.size + 1))
        finally:
            os.close(descriptor)

    def has_changed(self) -> bool:
        """The thorough check, made after a load."""
        now = _take(self.path)
        return (now.signature, now.digest) != (self.signature, self.digest)

    def wait_until_settled(self) -> None:
        """After this, any write changes the signature."""
        if (seconds := self.settled_at - time.monotonic()) > 0:
            time.sleep(seconds)

    def target(self) -> str:
        """The name to load by, so that a symlink swapped there and back cannot fool the check."""
        resolved = os.path.realpath(self.path)
        # The kernel follows links under /proc and /dev/fd to other files than their text names.
        return resolved if signature(resolved) == self.signature else self.path

    def read(self) -> bytes:
        return read(self.target(), self.path)[0]


Files = Dict[str, Snapshot]

_latest: OrderedDict[str, Snapshot] = OrderedDict()  # Only those that could be read.


def snapshot(path: str) -> Snapshot:
    known = _latest.get(path)
    return known if known and known.is_current() else _take(path)


def was_readable(path: str) -> bool:
    return path in _latest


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


def signature(path: str) -> tuple[int, ...] | None:
    """What stat says of the file behind `path`, or None where os.path.exists says False."""
    status = _stat(path)
    return status and _signature(status)


def read(path: str, name: str) -> tuple[bytes, os.stat_result]:
    """A regular file's content, and the status of the very file that was read."""
    status = _stat(path)
    if status and not stat.S_ISREG(status.st_mode):
        raise BadFile(f"Cannot use {name}: it is not a regular file. Name a PEM file.", name)
    if status and status.st_size > MAX_BYTES:
        raise BadFile(f"Cannot use {name}: it is over 16 MiB. Check the path.", name)
    try:
        with open(path, "rb") as file:
            status = os.fstat(file.fileno())
            # Some virtual files report no size.
            return file.read(min(status.st_size or MAX_BYTES, MAX_BYTES)), status
    except OSError as error:
        raise_unless_about_a_file(error)
        fix = "Give this process permission to read it" if error.errno == errno.EACCES else ""
        message = f"Cannot read {name}: {error.strerror}. {fix or 'Check the path'}."
        raise BadFile(message, name) from None


def is_refusal(error: OSError) -> bool:
    """Whether OpenSSL refused the content. From a pipe, Python reports its failed seek instead."""
    return isinstance(error, ssl.SSLError) or error.errno == errno.ESPIPE


def raise_unless_about_a_file(error: OSError) -> None:
    """A signal handler's exception, or a shortage in the process, says nothing about a file."""
    if error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM):
        reason = "the process is out of file descriptors or memory"
        raise Uncacheable(reason, "Raise its limits.") from error
    if error.filename is None:
        raise error


def hashed_entries(directory: str) -> list[str]:
    """The names under which OpenSSL looks for certificates and CRLs."""
    try:
        return sorted(name for name in os.listdir(directory) if re.fullmatch(HASHED_NAME, name))
    except OSError as error:
        raise_unless_about_a_file(error)
        reason = "a CA directory that cannot be listed cannot be watched"
        raise Uncacheable(reason, "Give this process permission to list it.") from None


def _take(path: str) -> Snapshot:
    now, status, known = time.monotonic(), _stat(path), _latest.get(path)
    file = Snapshot(path, status)
    try:
        if status is None:
            raise MissingFile(path, path)
        if stat.S_ISFIFO(status.st_mode) or _shares_its_offset(path):
            raise Uncacheable("a pipe or an open descriptor can be read only once", _USE_A_FILE)
        if file.is_directory:
            file.digest = _hash_directory(file)
        else:
            data, status = read(path, path)
            file = Snapshot(path, status)
            file.digest = digest_of(data)
    except Refused as problem:
        # An open connection needs no file on stock, so it outlives a file that is only unreadable.
        is_unchanged = known and known.signature == file.signature
        file.digest = known.digest if known and is_unchanged else repr(file.signature)
        file.problem = problem.with_traceback(None)
        return file
    if known and (known.signature, known.digest) == (file.signature, file.digest):
        file = known  # Requests hold it, and it need be hashed only once for all of them.
    if abs(time.time() - max(status.st_ctime, status.st_mtime)) < _TICK_SECONDS:
        file.settled_at = time.monotonic() + _TICK_SECONDS
    else:
        file.expires_at = now + _RECHECK_SECONDS
    remember(_latest, path, file, limit=4096)
    return file


def _stat(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except ValueError:  # The path holds a null byte.
        return None
    except OSError as error:
        if error.filename is None:  # A signal handler raised it.
            raise
        return None


def _signature(status: os.stat_result) -> tuple[int, ...]:
    if stat.S_ISFIFO(status.st_mode):  # Using a pipe changes its times.
        return status.st_dev, status.st_ino
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _shares_its_offset(path: str) -> bool:
    """On macOS and the BSDs, opening /dev/fd/N duplicates N, so hashing would consume it."""
    return not sys.platform.startswith("linux") and os.path.realpath(path).startswith("/dev/fd/")


def _hash_directory(directory: Snapshot) -> str:
    # OpenSSL reads entries during handshakes and keeps them. So a context belongs to one directory
    # in one state: never to a copy, nor to the same content after a change that was undone.
    target = directory.target()
    digest = hashlib.sha256(repr((target, directory.signature)).encode())
    for name in hashed_entries(target):
        entry = os.path.join(target, name)
        with suppress(BadFile):  # OpenSSL passes over an entry that it cannot read.
            data, status = read(entry, entry)
            digest.update(repr((name, _signature(status))).encode() + data)
    return f"directory:{digest.hexdigest()}"
