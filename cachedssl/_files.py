"""Has this file changed?"""

from __future__ import annotations

import hashlib
import os
import re
import stat
import time
from contextlib import suppress
from typing import NamedTuple

from ._errors import BadFile, Uncacheable

MAX_BYTES = 16 * 1024 * 1024
HASHED_NAME = re.compile(r"[0-9a-f]{8}\.r?\d+")

# Timestamps can hide a change, so unchanged ones are believed for this long only.
_RECHECK_SECONDS = 1.0
# File times come from a coarse clock: two writes within one tick leave the same signature.
_TICK_SECONDS = 0.02


class Snapshot(NamedTuple):
    """What a path held at one moment."""

    path: str
    target: str  # Loading goes through this, so a symlink swapped there and back cannot fool it.
    signature: tuple[int, ...]
    digest: str
    is_directory: bool
    settled_at: float
    expires_at: float

    def looks_current(self) -> bool:
        """The cheap check, made for every request."""
        return time.monotonic() < self.expires_at and signature(self.path) == self.signature

    def has_moved(self) -> bool:
        """The thorough check, made after a load."""
        try:
            now = snapshot(self.path)
        except (OSError, BadFile):
            return True
        return (now.signature, now.digest) != (self.signature, self.digest)

    def wait_until_settled(self) -> None:
        """After this, any write changes the signature."""
        if (seconds := self.settled_at - time.monotonic()) > 0:
            time.sleep(seconds)

    def read(self) -> bytes:
        return _read(self.target, self.path)


def signature(path: str) -> tuple[int, ...] | None:
    """What stat says of the file behind `path`, or None where os.path.exists says False."""
    try:
        return _signature(os.stat(path))
    except (OSError, ValueError):
        return None


def snapshot(path: str) -> Snapshot:
    """Hash `path`. Raises OSError only if it does not exist."""
    now = time.monotonic()
    target = os.path.realpath(path)
    if not os.path.exists(target):  # /dev/fd/N can name a file that has no other name.
        target = path
    status = os.stat(target)
    is_directory = stat.S_ISDIR(status.st_mode)
    if is_directory:
        digest = _hash_directory(target, status)
    elif stat.S_ISFIFO(status.st_mode):
        raise Uncacheable("a pipe can be read only once")
    else:
        digest = hashlib.sha256(_read(target, path)).hexdigest()
    if abs(time.time() - max(status.st_ctime, status.st_mtime)) < _TICK_SECONDS:
        settled_at, expires_at = time.monotonic() + _TICK_SECONDS, now
    else:
        settled_at, expires_at = now, now + _RECHECK_SECONDS
    return Snapshot(path, target, _signature(status), digest, is_directory, settled_at, expires_at)


def _signature(status: os.stat_result) -> tuple[int, ...]:
    if stat.S_ISFIFO(status.st_mode):  # Using a pipe changes its times.
        return status.st_dev, status.st_ino
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _read(target: str, name: str) -> bytes:
    try:
        status = os.stat(target)
        if not stat.S_ISREG(status.st_mode):
            raise BadFile(f"Cannot use {name}: it is not a regular file. Name a PEM file.", name)
        if status.st_size > MAX_BYTES:
            raise BadFile(f"Cannot use {name}: it is over 16 MiB. Check the path.", name)
        with open(target, "rb") as file:
            # Some virtual files report no size.
            return file.read(status.st_size or MAX_BYTES)
    except OSError as error:
        raise BadFile(
            f"Cannot read {name}: {error.strerror}. Give this process permission to read it.", name
        ) from None


def _hash_directory(target: str, status: os.stat_result) -> str:
    # OpenSSL reads entries during handshakes and keeps them. So a context belongs to one directory
    # in one state: never to a copy, nor to the same content after a change that was undone.
    digest = hashlib.sha256(repr((target, _signature(status))).encode())
    try:
        names = sorted(filter(HASHED_NAME.fullmatch, os.listdir(target)))
    except OSError:
        raise Uncacheable("a CA directory that cannot be listed cannot be watched") from None
    for name in names:
        entry = os.path.join(target, name)
        digest.update(repr((name, signature(entry))).encode())
        with suppress(BadFile):  # OpenSSL passes over an entry that it cannot read.
            digest.update(_read(entry, entry))
    return f"directory:{digest.hexdigest()}"
