"""Finds a Python command on PATH."""

from __future__ import annotations

import shutil
import sys
import sysconfig

# As far as a script's first lines say what runs it. pip's can start with a line for the shell.
_HEAD_BYTES = 4096


def find_command(name: str) -> str | None:
    """Its path, or None if there is no such command. Exits if it is not written in Python."""
    path = shutil.which(name)
    if path is None or _is_python(path):
        return path
    behind_shim = shutil.which(name, path=sysconfig.get_path("scripts"))  # As pyenv has them.
    if behind_shim is not None and _is_python(behind_shim):
        return behind_shim
    print(f"python -m cachedssl: error: {path} is not a Python script", file=sys.stderr)
    sys.exit(2)


def _is_python(path: str) -> bool:
    if sys.platform == "win32":  # pip's launchers are programs with a zip file at their end.
        import zipfile

        return path.lower().endswith(".py") or zipfile.is_zipfile(path)
    try:
        with open(path, "rb") as file:
            first, _, rest = file.read(_HEAD_BYTES).partition(b"\n")
    except PermissionError:  # Only a compiled program can be run without being read.
        return False
    if not first.startswith(b"#!"):
        return False
    return b"python" in first or b"pypy" in first or rest.startswith(b"'''exec' ")
