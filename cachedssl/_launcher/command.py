"""The command line. It sets the environment, and then becomes the program.

In a Python program, site/sitecustomize.py reads that environment and starts cachedssl.
Every start pays for this file's imports, so a slow one is made in the function that needs it.
"""

from __future__ import annotations

import os
import signal
import sys

from .. import __version__, _switch
from .start import FLAGS, cover_new_pythons, options_in, say, say_what_is_covered

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn, Sequence

_USAGE = "cachedssl [options] (script | command | -m module | -c code) [args...]"
_DESCRIPTION = """Run a program so that requests and urllib3 load each CA bundle once, in it and in
its child processes. CACHEDSSL_OPTIONS may hold options too, and CACHEDSSL_DISABLE=1 turns the
caching off."""
# A #! line that names Python, and what follows the name. For a long path, pip puts that in a second
# line, for the shell. On Windows, pip's commands are small programs with such a line after them.
_PYTHON_LINE = rb"(?:\A|\0)#!(?:/bin/sh\n')?([^\n\0]{0,999}(?:python|pypy)[\w.]*[\"']?)(\s.*)"
# Tools that watch the process that they run in, and how Python starts each.
_WATCHERS = {
    "cProfile": ["-m", "cProfile"],
    "profiling": ["-m", "cProfile"],  # Its home since Python 3.15.
    "profile": ["-m", "profile"],
    "coverage": ["-m", "coverage", "run"],
}


class _Python:
    """The Python that a command starts."""

    def __init__(self, path: str, arguments: list[str], is_from_first_line: bool) -> None:
        self.path = path
        self.arguments = arguments
        self.is_from_first_line = is_from_first_line


def main(python_flags: Sequence[str] = ()) -> NoReturn:
    ours, command = _parse(sys.argv[1:])
    options = options_in("CACHEDSSL_OPTIONS", "CACHEDSSL_FLAGS", more=" ".join(ours))
    path = None if command[0].startswith("-") else _executable(command[0])
    if watcher := _watcher():
        _explain_watcher(watcher, ours, path, command)
    command = [path, *command[1:]] if path else [sys.executable, *python_flags, *command]
    cover_new_pythons(options)

    python = _python_of(*command)
    is_verbose = "--verbose" in options and not _switch.is_disabled()
    if is_verbose or ("--report" in options and python is None):
        say_what_is_covered()
    if python:
        if flag := _flag_that_ignores_us(python.arguments):
            _explain_flag(flag, python, ours, command)
        else:
            os.environ["CACHEDSSL_MAIN"] = sys.executable
    try:
        _become(command)
    except OSError as error:
        cause = f"{error.strerror}. Check its #! line, and that it is executable"
        say(f"cannot run {command[0]}: {cause}")
        sys.exit(2)


def _parse(words: list[str]) -> tuple[list[str], list[str]]:
    """Our options, and the command."""
    ours: list[str] = []
    while words and (ours[-1:] == ["--cache-size"] or _is_option(words[0])):
        ours.append(words.pop(0))
    command = words[1:] if words[:1] == ["--"] else words
    has_command = command not in ([], ["-m"], ["-c"])
    if not has_command or not all(word in FLAGS for word in ours):
        _check(ours, has_command)
    return ours, command


def _is_option(word: str) -> bool:
    return word.startswith("-") and not word.startswith(("-c", "-m")) and word not in ("-", "--")


def _check(ours: list[str], has_command: bool) -> None:
    """Exits for --help, --version or a mistake. argparse never sees the program's arguments."""
    import argparse

    parser = argparse.ArgumentParser("cachedssl", _USAGE, _DESCRIPTION, allow_abbrev=False)
    for flag, meaning in FLAGS.items():
        parser.add_argument(flag, action="store_true", help=meaning)
    parser.add_argument("--cache-size", type=int, default=64, metavar="N", help="keep N contexts")
    parser.add_argument("--version", action="version", version=f"cachedssl {__version__}")
    if parser.parse_args(ours).cache_size < 1:
        parser.error("--cache-size needs a whole number above 0")
    if not has_command:
        parser.error("name a script, a command, a module or code")


def _executable(target: str) -> str | None:
    """The file to execute, or None if this Python is to run `target` as a script or a folder."""
    is_file = os.path.isfile(target)
    if is_file and target.lower().endswith((".py", ".pyc", ".pyz")):
        return None

    import shutil

    if is_file:
        path = target if os.path.dirname(target) else os.path.join(os.curdir, target)
        is_foreign = _start_of(path).startswith(b"#!") and _python_of(path) is None
        return path if is_foreign or shutil.which(path) else None
    found = shutil.which(target)
    if found and _python_of(found) is None:  # pyenv has a shell script in place of each command.
        import sysconfig

        return shutil.which(target, path=sysconfig.get_path("scripts")) or found
    return found


def _python_of(path: str, *arguments: str) -> _Python | None:
    """None for another kind of program."""
    if _is_interpreter(path):
        return _Python(path, list(arguments), is_from_first_line=False)

    import re

    line = re.search(_PYTHON_LINE, _start_of(path))
    if not line:
        return None
    head = os.fsdecode(line[1])
    if head.endswith(('"', "'")):
        python = head[:-1].rpartition(head[-1])[2]
    else:
        python = head.split()[-1]
    rest_of_line = os.fsdecode(line[2]).partition("\n")[0]
    return _Python(python, rest_of_line.split(), is_from_first_line=True)


def _is_interpreter(path: str) -> bool:
    """Such as python3.13t, pythonw.exe or pypy3."""
    name = os.path.basename(path).lower()
    if name.endswith(".exe"):
        name = name[:-4]
    if name.endswith(("t", "w")):
        name = name[:-1]
    return name.rstrip("0123456789.") in ("python", "pypy")


def _start_of(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(256 * 1024)
    except OSError:  # A compiled program need not be readable.
        return b""


def _flag_that_ignores_us(arguments: list[str]) -> str | None:
    """With -I, -E or -S, Python does not run our sitecustomize."""
    words = iter(arguments)
    for word in words:
        if not word.startswith("-") or word.startswith("--") or word == "-":
            break
        for position, letter in enumerate(word[1:], start=2):
            if letter in "IES":
                return f"-{letter}"
            if letter in "cm":  # The rest belongs to the program.
                return None
            if letter in "WX":  # Its value is the rest of this word, or else the next word.
                if position == len(word):
                    next(words, None)
                break
    return None


def _explain_flag(flag: str, python: _Python, ours: list[str], command: list[str]) -> None:
    import shutil

    if _switch.is_disabled():
        say("not caching, since CACHEDSSL_DISABLE is set")
        return
    children = f"Processes that it starts on {sys.executable} without {flag} are covered."
    if not python.is_from_first_line:
        say(f"not caching in {python.path} itself, since it has {flag}. {children}")
        return
    cause = f"not caching in {command[0]} itself, since its #! line gives Python {flag}"
    remedy = "To cache in it too, run"
    if os.path.dirname(shutil.which(python.path) or python.path) != os.path.dirname(sys.executable):
        remedy = f"To cover {python.path} instead, install cachedssl for it and run"
    interpreter = [python.path, *_other_flags(python.arguments)]
    instead = _as_typed([python.path, "-m", "cachedssl", *ours, *interpreter, command[0]])
    say(f"{cause}. {children} {remedy}, with your arguments after it: {instead}")


def _other_flags(arguments: list[str]) -> list[str]:
    """The flags of a #! line, which are one word, apart from -I, -E and -S."""
    letters = arguments[0][1:].replace("I", "s").replace("E", "").replace("S", "")
    return [f"-{letters}"] if letters.isalpha() and not set(letters) & set("WXcm") else []


def _watcher() -> str | None:
    """The tool that is running the launcher, as in `python -m cProfile -m cachedssl app.py`.

    Only the stack tells. A tracer may be set by a tool that also starts in every new Python.
    """
    frame = sys._getframe()
    while frame.f_back:
        frame = frame.f_back
        spec = frame.f_globals.get("__spec__")
        package = str(spec.name).partition(".")[0] if spec else None
        if package in _WATCHERS:
            return package
    return None


def _explain_watcher(name: str, ours: list[str], path: str | None, command: list[str]) -> None:
    """These tools take a script or a module, so other programs get no command.

    The program's arguments are left out, since they may hold a secret.
    """
    tool = _WATCHERS[name]
    message = f"{tool[1]} is watching the launcher, and not the program. Put cachedssl first"
    program = []
    if path is None:
        program = command
    elif _is_interpreter(path):
        if os.path.dirname(path) == os.path.dirname(sys.executable):
            program = command[1:]
    elif _python_of(path):
        program = [path]
    if program[:1] == ["-m"]:
        program = program[:2]
    elif program and os.path.isfile(program[0]) and not program[0].endswith((".pyc", ".pyz")):
        program = program[:1]
    else:
        program = []
    if program:
        instead = _as_typed([sys.executable, "-m", "cachedssl", *ours, *tool, *program])
        message += f", and add your other arguments: {instead}"
    say(message)


def _as_typed(command: list[str]) -> str:
    import shlex
    import subprocess

    return subprocess.list2cmdline(command) if os.name == "nt" else shlex.join(command)


def _become(command: list[str]) -> NoReturn:
    """The program gets this process, but none of what Python has done to it."""
    if sys.platform == "win32":  # There, a process cannot be replaced.
        import subprocess

        for key in (signal.SIGINT, signal.SIGBREAK):  # The program gets Ctrl-C and Ctrl-Break too.
            signal.signal(key, lambda *args: None)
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
    if sys.version_info >= (3, 10) and sys.orig_argv[1:2] == ["-m"]:
        return []

    import subprocess

    options = sys._xoptions.items()
    flags = [f"-X{name}" if value is True else f"-X{name}={value}" for name, value in options]
    flags += subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    return [*flags, "-u"] if getattr(sys.stdout, "write_through", False) else flags
