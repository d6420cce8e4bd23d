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

TYPE_CHECKING = False  # typing is one of the slow imports.
if TYPE_CHECKING:
    from typing import NoReturn, Sequence

_USAGE = "cachedssl [options] (script | command | -m module | -c code) [args...]"
_DESCRIPTION = """Run a program so that requests and urllib3 load each CA bundle once, in it and in
its child processes. CACHEDSSL_OPTIONS may hold options too, and CACHEDSSL_DISABLE=1 turns the
caching off."""

# A #! line that names Python.
_PYTHON_LINE = (
    # It starts the file. On Windows, pip's commands are small programs, and it follows the program.
    rb"(?:\A|\0)#!"
    # If Python's path is too long for a #! line, pip names the shell, and Python in the next line.
    rb"(?:/bin/sh\n')?"
    # The line up to the end of Python's name, with the quote that may close its path.
    rb"""(?P<head>[^\n\0]{0,999}(?:python|pypy)[\w.]*["']?)"""
    # Python's arguments. If there are none, this is a newline and the next line.
    rb"(?P<tail>\s.*)"
)
_BYTES_TO_SEARCH = 256 * 1024  # Enough to get past such a small program.

# Tools that watch the process that they run in: each one's package, and how Python starts it.
_WATCHING_TOOLS = {
    "cProfile": ["-m", "cProfile"],
    "profiling": ["-m", "cProfile"],  # cProfile's code is in this package since Python 3.15.
    "profile": ["-m", "profile"],
    "coverage": ["-m", "coverage", "run"],
}


class _Python:
    """The Python that a command starts, either by naming it or through a script's #! line."""

    def __init__(self, path: str, arguments: list[str], is_from_first_line: bool) -> None:
        self.path = path
        self.arguments = arguments
        self.is_from_first_line = is_from_first_line


def main(python_flags: Sequence[str] = ()) -> NoReturn:
    """`python_flags` are passed on if this Python is the one to run the program."""
    our_words, program = _split(sys.argv[1:])
    options = options_in("CACHEDSSL_OPTIONS", "CACHEDSSL_FLAGS", more=" ".join(our_words))
    executable = _executable(program[0])
    tool = _watching_tool()
    if tool is not None:
        _explain_watching_tool(tool, our_words, executable, program)
    if executable is None:
        command = [sys.executable, *python_flags, *program]
    else:
        command = [executable, *program[1:]]
    cover_new_pythons(options)

    python = _python_of(*command)
    is_verbose = "--verbose" in options and not _switch.is_disabled()
    may_never_report = "--report" in options and python is None
    if is_verbose or may_never_report:
        say_what_is_covered()
    if python is not None:
        flag = _flag_that_ignores_us(python.arguments)
        if flag is None:
            os.environ["CACHEDSSL_MAIN"] = sys.executable  # sitecustomize.py reads this.
        else:
            _explain_flag(flag, python, our_words, command[0])

    try:
        _become(command)
    except OSError as error:
        cause = f"{error.strerror}. Check its #! line, and that it is executable"
        say(f"cannot run {command[0]}: {cause}")
        sys.exit(2)


def _split(words: list[str]) -> tuple[list[str], list[str]]:
    """Our options, and the program with its arguments. Exits for --help, --version or a mistake."""
    our_words = []
    expects_a_value = False
    for word in words:
        if not expects_a_value and not _is_our_option(word):
            break
        our_words.append(word)
        expects_a_value = word == "--cache-size"
    program = words[len(our_words) :]
    if program[:1] == ["--"]:
        del program[0]

    has_program = program not in ([], ["-m"], ["-c"])
    has_only_plain_flags = set(our_words).issubset(FLAGS)
    if not has_program or not has_only_plain_flags:  # Otherwise, we save importing argparse.
        _check_with_argparse(our_words, has_program)
    return our_words, program


def _is_our_option(word: str) -> bool:
    """As for Python itself, -c, -m and - start the program, and -- ends the options."""
    if word.startswith(("-c", "-m")):
        return False
    if word in ("-", "--"):
        return False
    return word.startswith("-")


def _check_with_argparse(our_words: list[str], has_program: bool) -> None:
    """Exits for --help, --version or a mistake. argparse never sees the program's arguments."""
    import argparse

    parser = argparse.ArgumentParser("cachedssl", _USAGE, _DESCRIPTION, allow_abbrev=False)
    for flag, meaning in FLAGS.items():
        parser.add_argument(flag, action="store_true", help=meaning)
    parser.add_argument("--cache-size", type=int, default=64, metavar="N", help="keep N contexts")
    parser.add_argument("--version", action="version", version=f"cachedssl {__version__}")
    parsed = parser.parse_args(our_words)
    if parsed.cache_size < 1:
        parser.error("--cache-size needs a whole number above 0")
    if not has_program:
        parser.error("name a script, a command, a module or code")


def _executable(target: str) -> str | None:
    """The file to execute for the program's first word, or None if this Python is to run it."""
    if target.startswith("-"):  # Such as -m or -c.
        return None
    if os.path.isfile(target):
        return _executable_file(target)
    return _command_on_path(target)


def _executable_file(path: str) -> str | None:
    """None for a Python script: by its name, or because nothing says that it is anything else."""
    if path.lower().endswith((".py", ".pyc", ".pyz")):
        return None

    import shutil

    if not os.path.dirname(path):  # shutil.which would look for a bare name on PATH.
        path = os.path.join(os.curdir, path)
    is_in_another_language = _start_of(path).startswith(b"#!") and _python_of(path) is None
    if is_in_another_language or shutil.which(path):
        return path
    return None


def _command_on_path(name: str) -> str | None:
    import shutil

    found = shutil.which(name)
    if found is None:
        return None
    if _python_of(found) is not None:
        return found

    import sysconfig

    # pyenv puts a shell script on PATH for each command. The real one is among Python's scripts.
    installed = shutil.which(name, path=sysconfig.get_path("scripts"))
    return installed or found


def _python_of(path: str, *arguments: str) -> _Python | None:
    """The Python that this command starts, or None if it is another kind of program."""
    if _is_interpreter(path):
        return _Python(path, list(arguments), is_from_first_line=False)

    import re

    line = re.search(_PYTHON_LINE, _start_of(path))
    if line is None:
        return None
    python = _last_word(os.fsdecode(line["head"]))
    rest_of_line, _, _ = line["tail"].partition(b"\n")  # On Windows, a zip archive comes next.
    return _Python(python, os.fsdecode(rest_of_line).split(), is_from_first_line=True)


def _last_word(text: str) -> str:
    """Such as python3 in `/usr/bin/env python3`. A word in quotes may have spaces."""
    if text.endswith(('"', "'")):
        quote = text[-1]
        return text[:-1].rpartition(quote)[2]
    return text.split()[-1]


def _is_interpreter(path: str) -> bool:
    """Such as python3.13t, pythonw.exe or pypy3."""
    name = os.path.basename(path).lower()
    if name.endswith(".exe"):
        name = name[: -len(".exe")]
    if name.endswith(("t", "w")):  # For "free-threaded" and "windowed".
        name = name[:-1]
    without_version = name.rstrip("0123456789.")
    return without_version in ("python", "pypy")


def _is_beside_our_python(path: str) -> bool:
    """The Pythons in one folder, such as a virtual environment's, have the same packages."""
    return os.path.dirname(path) == os.path.dirname(sys.executable)


def _start_of(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(_BYTES_TO_SEARCH)
    except OSError:  # A compiled program need not be readable.
        return b""


def _flag_that_ignores_us(arguments: list[str]) -> str | None:
    """With -I, -E or -S among its arguments, Python does not run our sitecustomize."""
    words = list(arguments)
    while words and _is_short_flags(words[0]):
        letters = words.pop(0)[1:]  # One word may hold several flags, as -uE does.
        for position, letter in enumerate(letters, start=1):
            if letter in "IES":
                return f"-{letter}"
            if letter in "cm":  # All that follows belongs to the program.
                return None
            if letter in "WX":  # Skip its value: the rest of this word, or else the next word.
                if position == len(letters):
                    del words[:1]
                break
    return None


def _is_short_flags(word: str) -> bool:
    if word == "-" or word.startswith("--"):
        return False
    return word.startswith("-")


def _explain_flag(flag: str, python: _Python, our_words: list[str], executable: str) -> None:
    """Says that the program itself will not cache, and for a script, how to run it instead."""
    import shutil

    if _switch.is_disabled():
        say("not caching, since CACHEDSSL_DISABLE is set")
        return
    children = f"Processes that it starts on {sys.executable} without {flag} are covered."
    if not python.is_from_first_line:
        say(f"not caching in {python.path} itself, since it has {flag}. {children}")
        return

    cause = f"not caching in {executable} itself, since its #! line gives Python {flag}"
    full_path = shutil.which(python.path) or python.path
    if _is_beside_our_python(full_path):
        remedy = "To cache in it too, run"
    else:
        remedy = f"To cover {python.path} instead, install cachedssl for it and run"
    launcher = [python.path, "-m", "cachedssl", *our_words]
    program = [python.path, *_flags_to_keep(python.arguments[0]), executable]
    instead = _as_typed(launcher + program)
    say(f"{cause}. {children} {remedy}, with your arguments after it: {instead}")


def _flags_to_keep(word: str) -> list[str]:
    """The flags of a #! line, which are one word, without -I, -E and -S."""
    letters = word[1:].replace("E", "").replace("S", "")
    letters = letters.replace("I", "s")  # -I implies -s, which does not keep us from starting.
    has_a_value = not set(letters).isdisjoint("WXcm")
    if has_a_value or not letters.isalpha():
        return []
    return [f"-{letters}"]


def _watching_tool() -> str | None:
    """The tool that is running the launcher, as in `python -m cProfile -m cachedssl app.py`.

    It looks at the stack. sys.gettrace() would not do, since a tool that sets a tracer may also
    start in every new Python, and so watch the program after all.
    """
    frame = sys._getframe().f_back
    while frame is not None:
        spec = frame.f_globals.get("__spec__")
        if spec:
            package = str(spec.name).partition(".")[0]
            if package in _WATCHING_TOOLS:
                return package
        frame = frame.f_back
    return None


def _explain_watching_tool(
    package: str, our_words: list[str], executable: str | None, program: list[str]
) -> None:
    """The program replaces this process, and the tool with it. So the tool has to come second."""
    tool = _WATCHING_TOOLS[package]
    tool_name = tool[1]  # The word after -m.
    message = f"{tool_name} is watching the launcher, and not the program. Put cachedssl first"
    target = _script_or_module(_words_for_our_python(executable, program))
    if target:
        instead = _as_typed([sys.executable, "-m", "cachedssl", *our_words, *tool, *target])
        message += f", and add your other arguments: {instead}"
    say(message)


def _words_for_our_python(executable: str | None, program: list[str]) -> list[str]:
    """What would follow `python` to run the program here. Empty if this Python cannot run it."""
    if executable is None:
        return program
    if _is_interpreter(executable):
        if _is_beside_our_python(executable):
            return program[1:]
        return []
    if _python_of(executable) is not None:
        return [executable]
    return []


def _script_or_module(words: list[str]) -> list[str]:
    """The script or `-m module` that starts `words`. The watching tools can run nothing else.

    The program's arguments are left out, since they may hold a secret.
    """
    if not words:
        return []
    first = words[0]
    if first == "-m":
        return words[:2]
    if os.path.isfile(first) and not first.endswith((".pyc", ".pyz")):
        return [first]
    return []


def _as_typed(command: list[str]) -> str:
    """The command as one would type it into this system's shell."""
    import shlex
    import subprocess

    if os.name == "nt":
        return subprocess.list2cmdline(command)
    return shlex.join(command)


def _become(command: list[str]) -> NoReturn:
    """Replaces this process with the program, after undoing what Python's start-up did to it."""
    if sys.platform == "win32":  # Windows cannot replace a process, so we wait for a child.
        import subprocess

        # Ctrl-C and Ctrl-Break reach the program too, and it decides whether to exit.
        signal.signal(signal.SIGINT, lambda *args: None)
        signal.signal(signal.SIGBREAK, lambda *args: None)
        status = subprocess.call(command)
        if status >= 2**31:  # Windows gives an unsigned number, and sys.exit takes a signed one.
            status -= 2**32
        sys.exit(status)

    # Python ignores these two signals, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    if _has_python_set_the_locale():
        del os.environ["LC_CTYPE"]
    os.execv(command[0], command)


def _has_python_set_the_locale() -> bool:
    """In the C locale, Python sets LC_CTYPE, and turns UTF-8 mode on (PEP 538 and PEP 540).

    So if that mode is on and nobody asked for it, the variable is Python's doing.
    """
    if sys.version_info >= (3, 15):  # UTF-8 mode is the default, and so shows nothing.
        return False
    is_asked_for = "PYTHONUTF8" in os.environ or "utf8" in sys._xoptions
    if is_asked_for or not sys.flags.utf8_mode:
        return False
    return os.environ.get("LC_CTYPE") in ("C.UTF-8", "C.utf8", "UTF-8")


def own_flags() -> list[str]:
    """This Python's options, such as -u in `python -u -m cachedssl`. They are for the program."""
    if sys.version_info >= (3, 10) and sys.orig_argv[1:2] == ["-m"]:
        return []  # It has none, and we save importing subprocess.

    import subprocess

    # subprocess rebuilds most options for us, but neither -u nor every -X.
    flags = []
    for name, value in sys._xoptions.items():
        if value is True:
            flags.append(f"-X{name}")
        else:
            flags.append(f"-X{name}={value}")
    flags += subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    is_unbuffered = getattr(sys.stdout, "write_through", False)
    if is_unbuffered:
        flags.append("-u")
    return flags
