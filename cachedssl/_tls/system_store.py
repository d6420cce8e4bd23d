"""Where the system's CAs are, and whether that is sure to be where OpenSSL looks.

OpenSSL does not say which file and directories it uses. A cached context loads them by name, so it
is made only when the names are known.
"""

from __future__ import annotations

import _ssl
import functools
import os
import ssl
import sys
from itertools import islice
from typing import Callable, NamedTuple

from .._errors import SingleUseOnly
from .._formats import blocks
from . import native
from .files import HASHED_NAME, Snapshot, signature, snapshot, status_of

_NIX_VARIABLE = "NIX_SSL_CERT_FILE"  # Nix's OpenSSL reads it first. Any other ignores it.
# A certificate takes at least three times as many bytes, and has at most two entries.
_BYTES_PER_ENTRY = 200

_is_nix: bool | None = None  # None until two different files have shown it.


class _Defaults(NamedTuple):
    """What OpenSSL was compiled with."""

    file_variable: str
    file: str
    directory_variable: str
    directory: str


def _defaults() -> _Defaults:
    return _Defaults(*_ssl.get_default_verify_paths())


def locate() -> tuple[str, ...]:
    """The file that load_default_certs loads, and then the directories that it adds."""
    file, *directories = locate_openssls()
    fallback_file, fallback_directory = fallbacks()
    if fallback_file:
        file = fallback_file
    if fallback_directory:
        directories = [fallback_directory]
    return (file, *directories)


def locate_openssls() -> tuple[str, ...]:
    """The same for set_default_verify_paths, which knows of no fallback."""
    defaults = _defaults()
    file = _standard_file()
    directories = os.environ.get(defaults.directory_variable, defaults.directory).split(os.pathsep)
    nix_file = os.environ.get(_NIX_VARIABLE)
    # Such a store is left to OpenSSL, so it is not worth a load to find out.
    if nix_file is not None and not is_mostly_a_directory((file, *directories)):
        file = _file_in_use(file, nix_file) or file
    return (file, *directories)


def _standard_file() -> str:
    defaults = _defaults()
    return os.environ.get(defaults.file_variable, defaults.file)


def fallbacks() -> tuple[str | None, str | None]:
    """The file and the directory that load_default_certs takes in place of missing ones.

    Only python-build-standalone has them. Those are the Pythons that uv installs.
    """
    file = getattr(ssl.SSLContext, "_FALLBACK_CERT_FILE", None)
    directory = getattr(ssl.SSLContext, "_FALLBACK_CERT_DIR", None)
    if sys.platform != "linux" or file is None or directory is None:
        return None, None
    defaults = _defaults()
    has_file = defaults.file_variable in os.environ or os.path.isfile(defaults.file)
    if has_file or not os.path.isfile(file):
        file = None
    has_directory = defaults.directory_variable in os.environ or os.path.isdir(defaults.directory)
    if has_directory or not os.path.isdir(directory):
        directory = None
    return file, directory


def is_mostly_a_directory(paths: tuple[str, ...]) -> bool:
    """Whether a file and the directories after it cost less per connection than to cache.

    OpenSSL parses the whole file, but only the one entry that a handshake needs. A cached context
    has to parse every entry, and to look at each of them for every connection.
    """
    if len(paths) < 2:
        return False
    file, *directories = paths
    status = status_of(file)
    size = 0 if status is None else status.st_size
    enough = size // _BYTES_PER_ENTRY + 1  # More entries than the file's own CAs could explain.
    entries = 0
    for directory in directories:
        entries += _count_entries(directory, signature(directory), enough)
    return entries >= enough


@functools.lru_cache(maxsize=16)
def _count_entries(directory: str, its_signature: object, enough: int) -> int:
    """Up to `enough`. Either answer gives the right verdicts, so it need not be exact."""
    try:
        with os.scandir(directory) as listing:
            entries = (entry for entry in listing if HASHED_NAME.fullmatch(entry.name))
            return len(list(islice(entries, enough)))
    except OSError as error:
        if error.filename is None:  # A signal handler raised it.
            raise
        return 0


def require_known(paths: tuple[str, ...]) -> None:
    """Raise unless OpenSSL itself would use `paths`, which came from os.environ."""
    if sys.platform == "win32":  # There, the store is cached only where nothing is verified.
        return
    defaults = _defaults()
    for name in (defaults.file_variable, defaults.directory_variable):
        if name in os.environ and not ssl.OPENSSL_VERSION.startswith("OpenSSL"):
            library = ssl.OPENSSL_VERSION.partition(" ")[0]
            raise SingleUseOnly(f"{library} may ignore {name}", "Unset it.")
    for name, value in variables_in_c().items():
        if value != os.environ.get(name):
            reason = f"OpenSSL and os.environ have different values for {name}"
            raise SingleUseOnly(reason, "Set it through os.environ, or unset it under setuid.")
    nix_file = os.environ.get(_NIX_VARIABLE)
    if nix_file is not None and not _is_loaded_despite_nix(paths[0], nix_file):
        reason = f"it is unclear whether OpenSSL reads {_NIX_VARIABLE}"
        raise SingleUseOnly(reason, f"Give {defaults.file_variable} the same value.")


def _is_loaded_despite_nix(path: str, nix_file: str) -> bool:
    """Whether `path` is known to be the one file that is loaded, though Nix's variable is set."""
    standard_file = _standard_file()
    in_use = _file_in_use(standard_file, nix_file)
    fallback_file, _ = fallbacks()
    if in_use is None:
        return False
    if fallback_file is not None and in_use != standard_file:  # Then both files are loaded.
        return False
    return path in (in_use, fallback_file)


def state() -> object:
    """It changes whenever the store may have moved."""
    try:
        return locate(), variables_in_c()
    except SingleUseOnly:
        return locate()


def variables_in_c() -> dict[str, str | None]:
    """The variables as OpenSSL sees them. os.putenv and setenv in C go past os.environ."""
    getenv = _c_getenv()
    if getenv is None:
        reason = "without ctypes, cachedssl cannot see where OpenSSL finds the system's CAs"
        raise SingleUseOnly(reason, "Name a CA bundle.")
    defaults = _defaults()
    variables = {}
    for name in (defaults.file_variable, defaults.directory_variable, _NIX_VARIABLE):
        value = getenv(name.encode())
        variables[name] = None if value is None else os.fsdecode(value)
    return variables


@functools.lru_cache(maxsize=None)
def _c_getenv() -> Callable[[bytes], bytes | None] | None:
    """Like OpenSSL's, it finds nothing in a program that runs under setuid or setcap."""
    try:
        import ctypes

        libc = ctypes.CDLL(None)
        if hasattr(libc, "secure_getenv"):
            getenv = libc.secure_getenv
        elif libc.issetugid():  # macOS and the BSDs.
            return lambda name: None
        else:
            getenv = libc.getenv
    except (ImportError, OSError, AttributeError, TypeError):  # The last is for Windows.
        return None
    getenv.restype = ctypes.c_char_p
    return getenv


def _file_in_use(standard_file: str, nix_file: str) -> str | None:
    """Which of the two OpenSSL loads, or None if that is not known.

    Machines that are not Nix set its variable too, most often to the very file that is loaded.
    """
    global _is_nix
    if _is_nix is None:
        standard = snapshot(standard_file)
        nix = snapshot(nix_file)
        if standard.digest == nix.digest:
            return standard_file
        for file in (standard, nix):
            if file.signature is not None and not file.is_sound_file:
                return None  # A pipe, say, can be read only once.
        candidates = _candidates((standard_file, standard.digest), (nix_file, nix.digest))
        if len(candidates) == 2 and _are_alike(standard, nix):
            return standard_file
        if len(candidates) != 1:
            return None
        _is_nix = candidates == [nix_file]
    if _is_nix:
        return nix_file
    return standard_file


@functools.lru_cache(maxsize=4)
def _candidates(*files: tuple[str, str]) -> list[str]:
    """Of these paths and their digests, the paths that hold just what OpenSSL loads by default."""
    before = [snapshot(path) for path, _ in files]
    spare = native.new_context()
    spare.set_default_verify_paths()
    found = []
    for file in before:
        if native.holds_just(spare, blocks.contents_of(file.peek())):
            found.append(file.path)
    is_undisturbed = all(file.stayed_current() for file in before)
    if is_undisturbed and _sees_os_environ():
        return found
    return []


def _sees_os_environ() -> bool:
    """Whether OpenSSL is known to see the values that os.environ has."""
    if _c_getenv() is None:
        return False
    return all(os.environ.get(name) == value for name, value in variables_in_c().items())


@functools.lru_cache(maxsize=4)
def _are_alike(one: Snapshot, other: Snapshot) -> bool:
    """Whether two files with the same certificates also have the same trust settings and CRLs."""

    def content(file: Snapshot) -> set[tuple[str, bytes]]:
        taken = blocks.taken_from(file.peek())
        return {(block.label, blocks.from_base64(block.body)) for block in taken}

    return content(one) == content(other)
