"""The command line, and the report at exit."""

from __future__ import annotations

import atexit
import os
import sys

from .. import __version__
from .imports import install_on_import
from .program import run

# Not argparse: a module imported here would hide the program's own module of that name.
_USAGE = (
    "usage: python -m cachedssl [--share-connections] [--report] (script.py | -m module) [args...]"
)
_HELP = f"""{_USAGE}

Run a Python program so that requests and urllib3 load each CA bundle once.

options:
  --share-connections  also keep connections alive between Sessions
  --report             at exit, print what was saved to stderr
  -m module            run a module, as `python -m` does
  --version            print cachedssl's version and exit
  -h, --help           print this text and exit

Everything after the script or module goes to the program. Children made with
fork are covered. Children that start a new interpreter are not."""
_FLAGS = ("--share-connections", "--report")


def main() -> None:
    arguments, flags = sys.argv[1:], set()
    while arguments and arguments[0] in _FLAGS:
        flags.add(arguments.pop(0))
    first, *rest = arguments or [""]
    if first in ("-h", "--help", "--version"):
        return print(f"cachedssl {__version__}" if first == "--version" else _HELP)
    if first in ("-m", "--") and rest:
        is_module, target = first == "-m", rest.pop(0)
    elif first.startswith("-m") and first != "-m":
        is_module, target = True, first[2:]
    elif first and not first.startswith("-"):
        is_module, target = False, first
    else:
        problem = "name a script or a module" if first in ("", "-m", "--") else f"no option {first}"
        print(f"{_USAGE}\npython -m cachedssl: error: {problem}", file=sys.stderr)
        sys.exit(2)
    if "--report" in flags:
        atexit.register(_print_report, os.getpid())  # The first to register is the last to run.
    install_on_import(share_connections="--share-connections" in flags)
    run(target, rest, is_module)


def _print_report(parent: int) -> None:
    from .._report import report

    result, is_child = report(), os.getpid() != parent
    if is_child and not any(vars(result).values()):
        return
    for stream in (sys.stderr, sys.__stderr__):
        if stream and not getattr(stream, "closed", False):
            print(f"[process {os.getpid()}] " * is_child + str(result), file=stream, flush=True)
            return
