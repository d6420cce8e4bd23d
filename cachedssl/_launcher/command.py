"""The command line."""

from __future__ import annotations

import sys

from .. import __version__
from . import program
from .start import options_in, start, take_option
from .target import become, fail, find, is_this_python

# Not argparse: a module imported here would hide the program's own module of that name.
_USAGE = "usage: python -m cachedssl [options] (script | command | -m module | -c code) [args...]"
_HELP = f"""{_USAGE}

Run a Python program so that requests and urllib3 load each CA bundle once.
A command is a Python script on PATH, such as celery or gunicorn, or this `python`.
Any other program, such as a shell script, runs with --children.

options:
  --other-clients      also cache for botocore, httpx, http.client and urlopen
  --share-connections  also keep connections alive between Sessions
  --children           also cover children that start this Python anew
  --cache-size N       keep up to N contexts, in place of 64
  --verbose            each process says on stderr that it caches, and what it saves
  --report             at exit, print what was saved to stderr
  --trace-loads        print the lines of the program that cause CA loads, in any library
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
            fail(str(problem))
    if _first(arguments) in _ANSWERS:
        print(_ANSWERS[arguments[0]])
        return
    ours = sys.argv[1 : -len(arguments)]
    kind, target, *rest = _with_kind_first(arguments)
    options = {**options_in("CACHEDSSL_OPTIONS"), **options}
    if kind == "--" and is_this_python(target):
        kind, target, *rest = _with_kind_first(_after_python(ours, rest))
    elif kind == "--":
        target, is_python = find(target)
        if not is_python:
            start({**options, "--children": ""})
            become(target, rest)
    start(options)
    program.run(_RUNNERS[kind], target, rest)


def _first(arguments: list[str]) -> str:
    return next(iter(arguments), "")


def _after_python(ours: list[str], arguments: list[str]) -> list[str]:
    """Python's own options, such as -u, work only as it starts. So with those it starts again.

    Python judges them. We only find where they end, to put `-m cachedssl` there: a sitecustomize
    could do without that, but -I, -E and -S would silently turn it off.
    """
    pythons: list[str] = []
    while _first(arguments).startswith("-") and arguments[0][:2] not in ("-", *_RUNNERS):
        word = arguments.pop(0)
        if word[1] not in "WX" and word[2:]:  # -um is -u -m.
            arguments.insert(0, "-" + word[2:])
            word = word[:2]
        pythons.append(word)
        if word in ("-W", "-X") and arguments:
            pythons.append(arguments.pop(0))
    if not pythons:
        return arguments
    if sys.platform == "win32":  # There, a process cannot be replaced.
        fail(f"put Python's options first: python {' '.join(pythons)} -m cachedssl ...")
    become(sys.executable, [*pythons, "-m", "cachedssl", *ours, sys.executable, *arguments])


def _with_kind_first(arguments: list[str]) -> list[str]:
    """Spell the target out: `-mapp` as `-m app`, and `app.py` as `-- app.py`."""
    first, rest = _first(arguments), arguments[1:]
    if first in _RUNNERS and rest:
        return arguments
    if first in ("", *_RUNNERS):
        fail(f"name a script, a command, a module or code\n{_USAGE}")
    if first.startswith(("-m", "-c")):
        return [first[:2], first[2:], *rest]
    if first.startswith("-"):
        fail(f"no option {first}")
    return ["--", *arguments]
