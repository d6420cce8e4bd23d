"""The command line."""

from __future__ import annotations

import os
import sys

from .. import __version__
from . import program
from .start import start

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

# Not argparse: a module imported here would hide the program's own module of that name.
_USAGE = "usage: python -m cachedssl [options] (script | command | -m module | -c code) [args...]"
_HELP = f"""{_USAGE}

Run a Python program so that requests and urllib3 load each CA bundle once.
A command is a Python script on PATH, such as celery or gunicorn.

options:
  --other-clients      also cache for botocore, httpx, http.client and urlopen
  --share-connections  also keep connections alive between Sessions
  --children           also cover children that start this Python anew
  --report             at exit, print what was saved to stderr
  -m module            run a module, as `python -m` does
  -c code              run this code, as `python -c` does
  --version            print cachedssl's version and exit
  -h, --help           print this text and exit

Everything after the script, command, module or code goes to the program.
Children made with fork are always covered."""
_FLAGS = ("--other-clients", "--share-connections", "--children", "--report")
_RUNNERS = {"-m": program.run_module, "-c": program.run_code, "--": program.run_script}
_SITE = os.path.join(os.path.dirname(os.path.abspath(__file__)), "site")


def main() -> None:
    arguments = sys.argv[1:]
    flags = set()
    while arguments and arguments[0] in _FLAGS:
        flags.add(arguments.pop(0))
    if arguments[:1] in (["-h"], ["--help"]):
        print(_HELP)
        return
    if arguments[:1] == ["--version"]:
        print(f"cachedssl {__version__}")
        return
    kind, target, *rest = _with_kind_first(arguments)
    if "--children" in flags:
        cover_children(frozenset(flags))
    start(frozenset(flags))
    program.run(_RUNNERS[kind], target, rest)


def _with_kind_first(arguments: list[str]) -> list[str]:
    """Spell the target out: `-mapp` as `-m app`, and `app.py` as `-- app.py`."""
    first, *rest = arguments or [""]
    if first in _RUNNERS and rest:
        return arguments
    if not first or first in _RUNNERS:
        _fail("name a script, a command, a module or code")
    if first.startswith(("-m", "-c")):
        return [first[:2], first[2:], *rest]
    if first.startswith("-"):
        _fail(f"no option {first}")
    return ["--", *arguments]


def _fail(problem: str) -> NoReturn:
    print(f"{_USAGE}\npython -m cachedssl: error: {problem}", file=sys.stderr)
    sys.exit(2)


def cover_children(flags: frozenset[str]) -> None:
    if os.pathsep in _SITE:
        sys.exit(f"cachedssl: --children cannot put {_SITE} on PYTHONPATH: it has a {os.pathsep!r}")
    inherited = os.environ.get("PYTHONPATH")
    if not inherited:
        os.environ["PYTHONPATH"] = _SITE
    elif _SITE not in inherited.split(os.pathsep):
        os.environ["PYTHONPATH"] = _SITE + os.pathsep + inherited
    os.environ["CACHEDSSL_FLAGS"] = " ".join(sorted(flags))
    os.environ["CACHEDSSL_PYTHON"] = ascii((os.path.realpath(sys.prefix), sys.version))
