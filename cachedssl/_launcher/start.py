"""Puts the options into effect, and installs cachedssl once the program has imported urllib3.

Importing that or ssl first would break a program that patches ssl with gevent.
Every process under the launcher starts here, so a module is imported only by the option that
needs it.
"""

from __future__ import annotations

import atexit
import os
import sys

from .. import _switch
from .._imports import PACKAGE, ImportWatcher

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType

FLAGS = {
    "--other-clients": "also cache for botocore, httpx, http.client and urlopen",
    "--share-connections": "also keep connections alive between Sessions",
    "--children": "has no effect here, since child processes are always covered",
    "--verbose": "each process says on stderr that it caches, and what it saves",
    "--report": "at exit, print what was saved to stderr",
    "--trace-loads": "print the lines of the program that cause CA loads, in any library",
}
_SITE = os.path.join(os.path.dirname(os.path.abspath(__file__)), "site")

_options: dict[str, str] = {}  # What follows each name: nothing, or "=64".


def say(message: str) -> None:
    from .._diagnostics import counts

    counts.print_to_stderr(f"cachedssl: {message}")


def say_what_is_covered() -> None:
    """For --report and --verbose, which would otherwise be silent if no such process came."""
    if _switch.is_disabled():
        say("CACHEDSSL_DISABLE has turned it off")
    elif os.pathsep not in _SITE:  # Then cover_new_pythons has said that nothing is.
        say(f"covering processes that run on {sys.executable}. Those that use the cache say so.")


def options_in(*variables: str, more: str = "", is_quiet: bool = False) -> dict[str, str]:
    """A bad one is left out, since a variable may reach programs that nobody meant to stop."""
    texts = [os.environ.get(variable, "").strip(" \t\r\n\"'") for variable in variables]
    words = " ".join([*texts, more]).split()
    options = {}
    while words:
        word = words.pop(0)
        if word == "--cache-size" and words:
            word += "=" + words.pop(0)
        name, _, value = word.partition("=")
        if word in FLAGS:
            options[word] = ""
        elif name == "--cache-size" and value.isdecimal() and int(value) > 0:
            options[name] = f"={int(value)}"
        elif not is_quiet:
            say(f"ignoring a bad option in {variables[0]}: {word}")
    return options


def _as_text(options: dict[str, str]) -> str:
    return " ".join(name + value for name, value in sorted(options.items()))


def cover_new_pythons(options: dict[str, str]) -> None:
    """Has every new interpreter run our sitecustomize, through its environment."""
    if os.pathsep in _SITE:
        say(f"cannot cover a new Python: {_SITE} has {os.pathsep!r}")
        return
    inherited = os.environ.get("PYTHONPATH", "")
    if _SITE not in inherited.split(os.pathsep):
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, (_SITE, inherited)))
    os.environ["CACHEDSSL_FLAGS"] = _as_text(options)
    os.environ["CACHEDSSL_PYTHON"] = ascii((os.path.realpath(sys.prefix), sys.version))


def start_auto() -> None:
    if not _switch.launcher_options:
        options = options_in("CACHEDSSL_OPTIONS")
        if "--children" in options:
            cover_new_pythons(options)
        _start(options, is_main=True)


def start(variable: str, is_main: bool) -> None:
    """Our sitecustomize calls this in each new Python, with the launcher's options in `variable`.

    Under nested launchers, that file may belong to another version.
    """
    if _switch.launcher_options:
        return
    # A child may have been given options of its own. The launcher has named any bad ones.
    options = options_in("CACHEDSSL_OPTIONS", is_quiet=True)
    _start({**options, **options_in(variable)}, is_main)
    if is_main and "--report" in _options:
        _speak_before_exec()
    # It puts its own sitecustomize first, and that one does not run the next.
    is_agent = os.path.basename(sys.argv[0]).replace(".exe", "") == "opentelemetry-instrument"
    if is_agent and "cachedssl" not in map(os.path.basename, sys.argv):
        say(
            "opentelemetry-instrument hides cachedssl from the program that it starts. "
            "Put cachedssl after it, directly before the program."
        )


def _speak_before_exec() -> None:
    """A wrapper such as `poetry run` replaces itself, and so never prints its report."""
    from .._patches import Function, Hook

    unreported = {os.getpid()}

    def speak_first(execute: Function, /, *args: object, **kwargs: object) -> object:
        if os.getpid() in unreported:
            unreported.clear()  # execvp tries each directory of PATH.
            say_what_is_covered()
        return execute(*args, **kwargs)

    for name in ("execv", "execve"):  # The other exec functions call these two.
        Hook(os, name, speak_first).add()


def _start(options: dict[str, str], is_main: bool) -> None:
    _options.update(options)
    _switch.launcher_options = _as_text(_options) or "no options"
    if "--report" in _options or "--trace-loads" in _options:
        __import__(f"{PACKAGE}._report")  # From now on, forks are counted.
        atexit.register(_print_at_exit, is_main and os.getpid())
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
    from .._diagnostics import counts
    from .._report import report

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
