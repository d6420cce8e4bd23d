"""Gives data a path, in memory where it can, since OpenSSL's best readers take only paths."""

from __future__ import annotations

import io
import os
import sys
import tempfile
from contextlib import ExitStack, suppress

from .._errors import Uncacheable
from .._formats import blocks
from .files import raise_unless_about_a_file, real_os

_PIPE_BYTES = 65536  # What a pipe holds on Linux, unless it is enlarged.
_F_SETPIPE_SZ = 1031  # Python names it from 3.10.


def path_to(data: bytes, stack: ExitStack) -> str | None:
    """A path that can be read once while `stack` is open, or None if this system has none."""
    if sys.platform == "win32":
        return None
    try:
        descriptor = _in_a_memory_file(data, stack) or _in_a_pipe(data, stack)
    except OSError as error:
        raise_unless_about_a_file(error)
        raise
    if descriptor is None:
        return None
    for path in (f"/dev/fd/{descriptor}", f"/proc/self/fd/{descriptor}"):
        if real_os.access(path, os.F_OK):
            return path
    return None


def path_to_public(data: bytes, stack: ExitStack) -> str:
    """For PEM of certificates and CRLs. Those may pass through a disk, but no key among them."""
    return path_to(data, stack) or temporary_file(blocks.without_keys(data), stack)


def temporary_file(data: bytes, stack: ExitStack) -> str:
    try:
        directory = stack.enter_context(tempfile.TemporaryDirectory())
        path = os.path.join(directory, "data.pem")
        with io.BufferedWriter(io.FileIO(path, "w")) as file:
            file.write(data)
    except OSError as error:
        if error.errno is None:  # A signal handler raised it.
            raise
        raise Uncacheable("no temporary file can be written", "Set TMPDIR.") from error
    return path


def _in_a_memory_file(data: bytes, stack: ExitStack) -> int | None:
    import resource

    limit, _ = resource.getrlimit(resource.RLIMIT_FSIZE)  # `ulimit -f` applies in memory too.
    if 0 <= limit < len(data):
        return None
    try:
        descriptor = os.memfd_create("cachedssl")
    except AttributeError:  # Only Linux has it.
        return None
    except OSError as error:  # Some sandboxes forbid it.
        if error.errno is None:  # A signal handler raised it.
            raise
        return None
    file = stack.enter_context(io.BufferedWriter(io.FileIO(descriptor, "w")))
    file.write(data)
    file.seek(0)
    return descriptor


def _in_a_pipe(data: bytes, stack: ExitStack) -> int | None:
    reader, writer = real_os.pipe()
    stack.callback(real_os.close, reader)
    with io.FileIO(writer, "w") as file:
        if sys.platform == "linux" and len(data) > _PIPE_BYTES:
            import fcntl

            with suppress(PermissionError):
                fcntl.fcntl(writer, _F_SETPIPE_SZ, len(data))
        real_os.set_blocking(writer, False)  # Nobody is reading yet.
        written = file.write(data)
    if written != len(data):
        return None
    return int(reader)
