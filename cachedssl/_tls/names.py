"""Which name is handed to OpenSSL?

One without symlinks is best: a link that is swapped and restored during a load cannot then fool
the check that follows it. But that name is used only if it is known to mean the same to OpenSSL.
"""

from __future__ import annotations

import os
import sys

from .disk import status_of

# Short of each system's limit by enough for OpenSSL to add the name of a directory's entry.
_MAX_LENGTH = 240 if sys.platform == "win32" else 1000


def resolve(path: str, is_directory: bool) -> str | None:
    """The absolute name without symlinks, or None if only `path` is sure to mean what it does."""
    try:
        resolved = os.path.realpath(path)
    except (FileNotFoundError, PermissionError):  # The working directory is gone or out of reach.
        return None
    if is_directory and os.pathsep in path + resolved:  # OpenSSL would take it for a list.
        return None
    if resolved == path:
        return resolved
    if not _is_portable(resolved):
        return None
    # The kernel follows links under /proc and /dev/fd to other files than their text names.
    given, found = status_of(path), status_of(resolved)
    if given is None or found is None or not os.path.samestat(given, found):
        return None
    return resolved


def _is_portable(name: str) -> bool:
    encoded = os.fsencode(name)
    if len(encoded) > _MAX_LENGTH:
        return False
    if sys.platform == "win32":  # OpenSSL looks into directories in the ANSI code page.
        return name.isascii()
    return encoded == name.encode(errors="replace")  # pyOpenSSL always encodes names as UTF-8.
