"""Puts the options into effect, and installs cachedssl once the program has imported urllib3.

Importing that or ssl first would break a program that patches ssl with gevent.
"""

from __future__ import annotations

import atexit
import os
import sys
from types import ModuleType

from .._diagnostics import counts
from .._imports import ImportWatcher
from .._report import report
from .._switch import is_disabled

_FLAGS = (
    "--other-clients",
    "--share-connections",
    "--children",
    "--report",
    "--verbose",
    "--trace-loads",
)
_SITE = os.path.join(os.path.dirname(os.path.abspath(__file__)), "site")

_options: dict[str, str] = {}  # A flag's value is empty.
_has_started = False
_has_installed = False


def take_option(words: list[str]) -> dict[str, str]:
    """Removes the first option from `words`, also if it is bad and raises ValueError."""
    word = words.pop(0)
    if word in _FLAGS:
        return {word: ""}
    name, _, value = word.partition("=")
    if name != "--cache-size":
        raise ValueError(f"no option {word}")
    if word == name and words:
        value = words.pop(0)
    if not (value.isdecimal() and int(value)):
        raise ValueError(f"--cache-size needs a whole number above 0, not {value!r}")
    return {name: value}


def options_in(variable: str) -> dict[str, str]:
    """A bad one is left out, since a variable may reach programs that nobody meant to stop."""
    options, words = {}, os.environ.get(variable, "").strip(" \t\r\n\"'").split()
    while words:
        try:
            options.update(take_option(words))
        except ValueError as problem:
            counts.print_to_stderr(f"cachedssl: ignoring a part of {variable}: {problem}")
    return options


def start_unless_started() -> None:
    if not _has_started:
        start(options_in("CACHEDSSL_OPTIONS"))


def start(options: dict[str, str], is_child: bool = False) -> None:
    """A later call replaces the options of an earlier one."""
    global _options, _has_started, _has_installed
    _options, _has_started, _has_installed = options, True, False
    words = " ".join(f"{name} {value}".strip() for name, value in sorted(options.items()))
    counts.launcher_options = words or "no options"
    counts.is_verbose = "--verbose" in options
    atexit.unregister(_print_at_exit)  # The first to register is the last to run.
    atexit.register(_print_at_exit, None if is_child else os.getpid())
    if "--children" in options:
        _cover_children(words)
    if "--trace-loads" in options:
        from . import trace

        trace.watcher.start()
    if is_disabled():
        return
    if "--cache-size" in options:
        ImportWatcher(["cachedssl._tls.cache"], _set_cache_size).start()
    if "--other-clients" in options:
        from .. import _clients

        _clients.turn_on(cache=None)
    _watcher.start()


def _cover_children(words: str) -> None:
    """Has every new interpreter run our sitecustomize, through its environment."""
    if os.pathsep in _SITE:
        counts.print_to_stderr(f"cachedssl: ignoring --children: {_SITE} has a {os.pathsep!r}")
        return
    inherited = os.environ.get("PYTHONPATH", "")
    if _SITE not in inherited.split(os.pathsep):
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, (_SITE, inherited)))
    os.environ["CACHEDSSL_FLAGS"] = words
    os.environ["CACHEDSSL_PYTHON"] = ascii((os.path.realpath(sys.prefix), sys.version))


def _set_cache_size(module: ModuleType) -> None:
    store = module.default_cache._store
    store.maxsize = int(_options.get("--cache-size", store.maxsize))


def _after_import(module: ModuleType) -> None:
    global _has_installed
    if not hasattr(sys.modules.get("urllib3"), "__path__"):  # A program may have a urllib3.py.
        return

    from .._install import install_for_launcher

    is_first_call, _has_installed = not _has_installed, True
    install_for_launcher(
        share_connections="--share-connections" in _options,
        other_clients="--other-clients" in _options,
        is_first_call=is_first_call,
    )


# With lazy imports, a program can have requests for a while without its adapters.
_watcher = ImportWatcher(("urllib3", "requests.adapters"), _after_import)


def _print_at_exit(main_process: int | None) -> None:
    """A child prints only if it has something to show."""
    is_main = os.getpid() == main_process
    prefix = "" if is_main else f"[process {os.getpid()}] "
    result = report()
    has_worked = any((result.loads, result.loads_saved, result.connections_reused, result.bypassed))
    if "--report" in _options and (is_main or has_worked):
        counts.print_to_stderr(prefix + str(result))
    if "--trace-loads" in _options:
        from . import trace

        if is_main or trace.loads:
            counts.print_to_stderr(prefix + trace.table())
