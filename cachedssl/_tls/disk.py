"""Reads files and directories, and tells a file's fault from any other OSError."""

from __future__ import annotations

import errno
import io
import os
import re
import ssl
import stat
import sys

from .._errors import BadFile, Uncacheable

MAX_BYTES = 16 * 1024 * 1024
# How OpenSSL fails on a file that was readable a moment ago. On Windows, the second is a sharing
# violation.
BEING_REPLACED = (FileNotFoundError, PermissionError)

_HASHED_NAME = re.compile(r"[0-9a-f]{8}\.r?\d+", re.IGNORECASE)
_READ_ONLY = os.O_RDONLY | getattr(os, "O_BINARY", 0)


def status_of(path: str) -> os.stat_result | None:
    """None where os.path.exists says False."""
    try:
        return os.stat(path)
    except ValueError:  # The path holds a null byte.
        return None
    except OSError as error:
        if error.filename is None:  # A signal handler raised it.
            raise
        return None


def read(path: str, name: str) -> tuple[bytes, os.stat_result]:
    """A regular file's content, and the status of the very file that was read."""
    status = status_of(path)
    if status is not None:
        if not stat.S_ISREG(status.st_mode):
            raise BadFile(f"Cannot use {name}: it is not a regular file. Name a PEM file.", name)
        if status.st_size > MAX_BYTES:
            raise BadFile(f"Cannot use {name}: it is over 16 MiB. Check the path.", name)
    try:
        with io.BufferedReader(io.FileIO(path)) as file:  # Not `open`, which tests replace.
            opened = os.fstat(file.fileno())
            size = opened.st_size or MAX_BYTES  # Some virtual files report no size.
            return file.read(min(size, MAX_BYTES)), opened
    except OSError as error:
        raise unreadable(name, error) from None


def read_quickly(path: str, size: int) -> bytes | None:
    """With as few system calls as can be, since every warm Session's files pay for it."""
    try:
        descriptor = os.open(path, _READ_ONLY)
    except OSError as error:
        if error.filename is None:  # A signal handler raised it.
            raise
        return None
    try:
        return os.read(descriptor, size)
    finally:
        os.close(descriptor)


def hashed_entries(directory: str) -> list[str]:
    """The names under which OpenSSL looks for certificates and CRLs."""
    try:
        return sorted(filter(_HASHED_NAME.fullmatch, os.listdir(directory)))
    except OSError as error:
        raise_unless_about_a_file(error)
        reason = "a CA directory that cannot be listed cannot be watched"
        raise Uncacheable(reason, "Give this process permission to list it.") from None


def unreadable(name: str, error: OSError) -> BadFile:
    raise_unless_about_a_file(error)
    fix = "Check the path"
    if error.errno == errno.EACCES:
        fix = "Give this process permission to read it"
        if sys.platform == "win32":
            fix += ", or close the program that has it open"
    return BadFile(f"Cannot read {name}: {error.strerror}. {fix}.", name)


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
