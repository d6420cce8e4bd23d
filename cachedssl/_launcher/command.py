"""The command line. It sets the environment, and then becomes the program.

In a Python program, site/sitecustomize.py reads that environment and starts cachedssl.
"""

from __future__ import annotations

import argparse
import glob
import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
from contextlib import suppress
from typing import NoReturn, Sequence

from .. import __version__
from .start import FLAGS, cover_new_pythons, options_in

_USAGE = "cachedssl [options] (script | command | -m module | -c code) [args...]"
_DESCRIPTION = """Run a Python program so that requests and urllib3 load each CA bundle once. Any
other program, such as a shell script, runs with --children. CACHEDSSL_OPTIONS may hold options too,
and CACHEDSSL_DISABLE=1 turns the caching off."""
# A #! line that names Python, and what follows the name. For a long path, pip puts that in a second
# line, for the shell. On Windows, pip's commands are small programs with such a line after them.
_PYTHON_LINE = rb"(?:\A|\0)#!(?:/bin/sh\n')?[^\n\0]{0,999}(?:python|pypy)[\w.]*[\"']?(\s.*)"
_INTERPRETER = r"(?i)(python|pypy)[\d.]*[tw]?(\.exe)?"
# Python's options up to -I, -E or -S, with any of which it does not run our sitecustomize.
_IGNORES_US = r"(-(?![- ])[^ cmWX]*([WX] ?\S+)? )*-[^ cmWX-]*[IES]"


def main(python_flags: Sequence[str] = ()) -> NoReturn:
    ours, command = _parse(sys.argv[1:])
    options = options_in("CACHEDSSL_OPTIONS", "CACHEDSSL_FLAGS", more=ours)
    path = None if command[0].startswith("-") else _executable(command[0])
    command = [path, *command[1:]] if path else [sys.executable, *python_flags, *command]
    flags = _flags_of(*command)
    if flags is None:
        options["--children"] = ""
    elif re.match(_IGNORES_US, flags):
        print("cachedssl: not caching, since Python has -I, -E or -S", file=sys.stderr, flush=True)
    else:
        os.environ["CACHEDSSL_MAIN"] = "1"
    if "CACHEDSSL_MAIN" in os.environ or "--children" in options:
        cover_new_pythons(options)
    try:
        _become(command)
    except OSError as error:
        cause = f"{error.strerror}. Check its #! line, and that it is executable"
        print(f"cachedssl: cannot run {command[0]}: {cause}", file=sys.stderr)
        sys.exit(2)


def _parse(words: list[str]) -> tuple[str, list[str]]:
    """Our options, and the command. argparse never sees the program's own arguments."""
    parser = argparse.ArgumentParser("cachedssl", _USAGE, _DESCRIPTION, allow_abbrev=False)
    for flag, meaning in FLAGS.items():
        parser.add_argument(flag, action="store_true", help=meaning)
    parser.add_argument("--cache-size", type=int, default=64, metavar="N", help="keep N contexts")
    parser.add_argument("--version", action="version", version=f"cachedssl {__version__}")
    ours: list[str] = []
    while words and (ours[-1:] == ["--cache-size"] or re.match(r"-(?![cm]|-?$)", words[0])):
        ours.append(words.pop(0))
    if parser.parse_args(ours).cache_size < 1:
        parser.error("--cache-size needs a whole number above 0")
    command = words[1:] if words[:1] == ["--"] else words
    if command in ([], ["-m"], ["-c"]):
        parser.error("name a script, a command, a module or code")
    return " ".join(ours), command


def _executable(target: str) -> str | None:
    """The file to execute, or None if this Python is to run `target` as a script."""
    if os.path.isfile(target):
        path = target if os.path.dirname(target) else os.path.join(os.curdir, target)
        is_foreign = _start_of(path).startswith(b"#!") and _flags_of(path) is None
        is_script = target.lower().endswith((".py", ".pyc", ".pyz"))
        return path if (is_foreign or shutil.which(path)) and not is_script else None
    if glob.glob(os.path.join(glob.escape(target), "__main__.*")):
        return None
    found = shutil.which(target)
    if found and _flags_of(found) is None:  # pyenv has a shell script in place of each command.
        return shutil.which(target, path=sysconfig.get_path("scripts")) or found
    return found


def _flags_of(path: str, *arguments: str) -> str | None:
    """What follows the name of Python when `path` starts it. None for another kind of program."""
    if re.fullmatch(_INTERPRETER, os.path.basename(path)):
        return " ".join(arguments)
    line = re.search(_PYTHON_LINE, _start_of(path))
    return os.fsdecode(line[1]).lstrip(" \t") if line else None


def _start_of(path: str) -> bytes:
    with suppress(OSError), open(path, "rb") as file:  # A compiled program need not be readable.
        return file.read(256 * 1024)
    return b""


def _become(command: list[str]) -> NoReturn:
    """The program gets this process, but none of what Python has done to it."""
    if sys.platform == "win32":  # There, a process cannot be replaced.
        signal.signal(signal.SIGINT, lambda *args: None)  # The program gets Ctrl-C as well.
        status = subprocess.call(command)
        sys.exit(status if status < 2**31 else status - 2**32)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    # In the C locale, Python turns UTF-8 mode on, and sets LC_CTYPE (PEP 538 and PEP 540).
    is_asked_for = "PYTHONUTF8" in os.environ or "utf8" in sys._xoptions
    is_its_doing = sys.flags.utf8_mode and not is_asked_for and sys.version_info < (3, 15)
    if is_its_doing and os.environ.get("LC_CTYPE") in ("C.UTF-8", "C.utf8", "UTF-8"):
        del os.environ["LC_CTYPE"]
    os.execv(command[0], command)


def own_flags() -> list[str]:
    """The options in `python -u -m cachedssl` are meant for the program."""
    options = sys._xoptions.items()
    flags = [f"-X{name}" if value is True else f"-X{name}={value}" for name, value in options]
    flags += subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    return [*flags, "-u"] if getattr(sys.stdout, "write_through", False) else flags
