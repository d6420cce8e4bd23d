"""The command line."""

from __future__ import annotations

import os
import sys

from .. import __version__
from . import program
from .start import options_in, start, take_option

# Not argparse: a module imported here would hide the program's own module of that name.
_USAGE = "usage: python -m cachedssl [options] (script | command | -m module | -c code) [args...]"
_HELP = f"""{_USAGE}

Run a Python program so that requests and urllib3 load each CA bundle once.
A command is a Python script on PATH, such as celery or gunicorn, or this `python`.

options:
  --other-clients      also cache for botocore, httpx, http.client and urlopen
  --share-connections  also keep connections alive between Sessions
  --children           also cover children that start this Python anew
  --cache-size N       keep up to N contexts, in place of 64
  --verbose            each process says on stderr that it caches, and what it saves
  --report             at exit, print what was saved to stderr
  --trace-loads        at exit, print each line of code that loaded CAs, in any library
  -m module            run a module, as `python -m` does
  -c code              run this code, as `python -c` does
  --version            print cachedssl's version and exit
  -h, --help           print this text and exit

Everything after the script, command, module or code goes to the program.
Children made with fork are always covered.
CACHEDSSL_OPTIONS may hold options too, and CACHEDSSL_DISABLE=1 turns the caching off."""
_ANSWERS = {"-h": _HELP, "--help": _HELP, "--version": f"cachedssl {__version__}"}
_RUNNERS = {"-m": program.run_module, "-c": program.run_code, "--": program.run_script}


def main() -> None:
    arguments, options = sys.argv[1:], {}
    while _first(arguments).startswith("--") and arguments[0] not in ("--", *_ANSWERS):
        try:
            options.update(take_option(arguments))
        except ValueError as problem:
            program.fail(str(problem))
    if _first(arguments) in _ANSWERS:
        print(_ANSWERS[arguments[0]])
        return
    if program.is_this_python(_first(arguments)):
        arguments = _after_python(sys.argv[1 : -len(arguments)], arguments[1:])
    kind, target, *rest = _with_kind_first(arguments)
    start({**options_in("CACHEDSSL_OPTIONS"), **options})
    program.run(_RUNNERS[kind], target, rest)


def _first(arguments: list[str]) -> str:
    return next(iter(arguments), "")


def _after_python(ours: list[str], arguments: list[str]) -> list[str]:
    """Python's own options, such as -u, work only as it starts. So with those it starts again."""
    pythons: list[str] = []
    while _first(arguments).startswith("-") and arguments[0][:2] not in _RUNNERS:
        size = 2 if arguments[0] in ("-W", "-X") else 1
        pythons, arguments = pythons + arguments[:size], arguments[size:]
    if not pythons:
        return arguments
    if sys.platform == "win32":  # There, a process cannot be replaced.
        program.fail(f"put Python's options first: python {' '.join(pythons)} -m cachedssl ...")
    os.execv(sys.executable, [sys.executable, *pythons, "-m", "cachedssl", *ours, *arguments])


def _with_kind_first(arguments: list[str]) -> list[str]:
    """Spell the target out: `-mapp` as `-m app`, and `app.py` as `-- app.py`."""
    first, rest = _first(arguments), arguments[1:]
    if first in _RUNNERS and rest:
        return arguments
    if first in ("", *_RUNNERS):
        program.fail(f"name a script, a command, a module or code\n{_USAGE}")
    if first.startswith(("-m", "-c")):
        return [first[:2], first[2:], *rest]
    if first.startswith("-"):
        program.fail(f"no option {first}")
    return ["--", *arguments]
