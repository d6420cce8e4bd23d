"""Puts the options into effect, and installs cachedssl once the program has imported urllib3.

Importing that or ssl first would break a program that patches ssl with gevent.
"""

from __future__ import annotations

import atexit
import os
import re
import sys
from types import ModuleType

from .. import _switch
from .._diagnostics import counts
from .._imports import PACKAGE, ImportWatcher
from .._report import report

FLAGS = {
    "--other-clients": "also cache for botocore, httpx, http.client and urlopen",
    "--share-connections": "also keep connections alive between Sessions",
    "--children": "also cover children that start this Python anew",
    "--verbose": "each process says on stderr that it caches, and what it saves",
    "--report": "at exit, print what was saved to stderr",
    "--trace-loads": "print the lines of the program that cause CA loads, in any library",
}
_SITE = os.path.join(os.path.dirname(os.path.abspath(__file__)), "site")

_options: dict[str, str] = {}  # What follows each name: nothing, or "=64".


def options_in(*variables: str, more: str = "") -> dict[str, str]:
    """A bad one is left out, since a variable may reach programs that nobody meant to stop."""
    texts = [os.environ.get(variable, "").strip(" \t\r\n\"'") for variable in variables]
    options = {}
    for word in re.findall(r"--cache-size\s+\S+|\S+", " ".join([*texts, more])):
        if word in FLAGS:
            options[word] = ""
        elif size := re.fullmatch(r"--cache-size[=\s]+0*([1-9]\d*)", word):
            options["--cache-size"] = f"={size[1]}"
        else:
            counts.print_to_stderr(f"cachedssl: ignoring a bad option in {variables[0]}: {word}")
    return options


def _as_text(options: dict[str, str]) -> str:
    return " ".join(name + value for name, value in sorted(options.items()))


def cover_new_pythons(options: dict[str, str]) -> None:
    """Has every new interpreter run our sitecustomize, through its environment."""
    if os.pathsep in _SITE:
        counts.print_to_stderr(f"cachedssl: cannot cover a new Python: {_SITE} has {os.pathsep!r}")
        return
    inherited = os.environ.get("PYTHONPATH", "")
    if _SITE not in inherited.split(os.pathsep):
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, (_SITE, inherited)))
    os.environ["CACHEDSSL_FLAGS"] = _as_text(options)
    os.environ["CACHEDSSL_PYTHON"] = ascii((os.path.realpath(sys.prefix), sys.version))


def start(variable: str, is_main: bool) -> None:
    """With the options in that environment variable. Only a process's first call counts."""
    if _switch.launcher_options:
        return
    _options.update(options_in(variable))
    _switch.launcher_options = _as_text(_options) or "no options"
    atexit.register(_print_at_exit, is_main and os.getpid())
    if "--children" in _options:
        cover_new_pythons(_options)
    if "--trace-loads" in _options:
        from . import trace

        trace.watcher.start()
    if _switch.is_disabled():
        return
    if "--cache-size" in _options:
        ImportWatcher([f"{PACKAGE}._tls.cache"], _set_cache_size).start()
    if "--other-clients" in _options:
        from .. import _clients

        _clients.turn_on(cache=None)
    # With lazy imports, a program can have requests for a while without its adapters.
    ImportWatcher(("urllib3", "requests.adapters"), _after_import).start()


def _set_cache_size(module: ModuleType) -> None:
    module.default_cache._store.maxsize = int(_options["--cache-size"][1:])


def _after_import(module: ModuleType) -> None:
    if hasattr(sys.modules.get("urllib3"), "__path__"):  # A program may have a urllib3.py.
        from .._install import install_for_launcher

        install_for_launcher("--share-connections" in _options, "--other-clients" in _options)


def _print_at_exit(main_process: int) -> None:
    """A child prints only if it has something to show."""
    is_main = os.getpid() == main_process
    write = counts.print_to_stderr if is_main else counts.print_progress
    result = report()
    has_worked = any((result.loads, result.loads_saved, result.connections_reused, result.bypassed))
    if "--report" in _options and (is_main or has_worked):
        write(str(result))
    if "--trace-loads" in _options:
        from . import trace

        if is_main or trace.loads:
            write(trace.table())
