"""What kind of program has the operator named: this Python, a script for it, or something else?"""

from __future__ import annotations

import os
import pkgutil
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

# A first line that names Python. For a long path, pip names it in a second line, for the shell.
_PYTHON_LINE = rb"""#!(?:/bin/sh\n'''exec')? *"?(.*?(?:python|pypy)[\w.]*)[\s"']"""


def fail(problem: str) -> NoReturn:
    print(f"python -m cachedssl: error: {problem}", file=sys.stderr)
    sys.exit(2)


def is_this_python(target: str) -> bool:
    """Exits if `target` names another interpreter, which need not have cachedssl."""
    is_named_so = os.path.basename(target).lower().rstrip("0123456789.ext") in ("python", "pypy")
    if not is_named_so or not (os.path.dirname(target) or _may_be_a_command(target)):
        return False

    import shutil

    path = shutil.which(target)
    if path is not None and _interpreter(path) != _interpreter(sys.executable):
        fail(f"{path} is not {sys.executable}, which runs cachedssl. Use: {target} -m cachedssl")
    return path is not None


def find(target: str) -> tuple[str, bool]:
    """The program's path, and whether this Python is to run it."""
    if not _may_be_a_command(target):
        return target, _is_python(target, is_command=False)

    import shutil
    import sysconfig

    path = shutil.which(target)
    if path is None:
        return target, True  # Python's own error follows.
    # pyenv puts a shell script on PATH in place of each command.
    for candidate in filter(None, (path, shutil.which(target, path=sysconfig.get_path("scripts")))):
        if _is_python(candidate, is_command=True):
            return candidate, True
    return path, False


def become(path: str, arguments: list[str]) -> NoReturn:
    """Replace this process, so that the program gets its pid and its signals."""
    if sys.platform == "win32":
        fail(f"{path} is not a Python script. Put cachedssl before the Python command in it")

    import signal

    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and that is inherited.
    try:
        os.execv(path, [path, *arguments])
    except OSError as error:
        fail(f"cannot run {path}: {error.strerror}. Check its #! line, and that it is executable")


def _may_be_a_command(target: str) -> bool:
    """Whatever `python` would run under that name comes first."""
    if os.path.dirname(target):
        return False
    if os.path.isdir(target):
        return not any(name.startswith("__main__.") for name in os.listdir(target))
    return not os.path.exists(target)


def _is_python(path: str, is_command: bool) -> bool:
    """Exits if its first line names another interpreter. On Windows, pip's commands are zips."""
    is_named_so = path.lower().endswith((".py", ".pyc"))
    if is_named_so or not os.path.isfile(path) or pkgutil.get_importer(path):
        return True

    import re

    try:
        with open(path, "rb") as file:
            head = file.read(4096)
    except PermissionError:  # Only a compiled program can be run without being read.
        return False
    named = re.match(_PYTHON_LINE, head)
    if named is None:  # Python runs a text file that says nothing else.
        return not (is_command or head.startswith(b"#!") or b"\0" in head)
    python = os.fsdecode(named[1])  # With `/usr/bin/env python`, any Python will do.
    if os.path.isfile(python) and _interpreter(python) != _interpreter(sys.executable):
        fail(f"{path} asks for another Python. Use: {python} -m cachedssl {path}")
    return True


def _interpreter(path: str) -> tuple[str, str]:
    """Virtual environments link to one program, and differ in their pyvenv.cfg."""
    config = os.path.realpath(os.path.join(os.path.dirname(path), "..", "pyvenv.cfg"))
    return os.path.realpath(path), config if os.path.exists(config) else ""
