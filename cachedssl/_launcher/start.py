"""Puts the options into effect, and installs cachedssl once the program has imported urllib3.

If we imported urllib3 or ssl first, that would break a program that patches ssl with gevent.
Every process under the launcher starts here, so a module is imported only by the option that
needs it.
"""

from __future__ import annotations

import atexit
import os
import sys

from .. import _switch
from .._imports import PACKAGE, ImportWatcher

TYPE_CHECKING = False  # typing is slow to import.
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Dict

    # The value of each option that was given, as in {"--report": "", "--cache-size": "64"}.
    Options = Dict[str, str]

FLAGS = {
    "--other-clients": "also cache for botocore, httpx, http.client and urlopen",
    "--share-connections": "also keep connections alive between Sessions",
    "--children": "has no effect here, since child processes are always covered",
    "--verbose": "each process says on stderr that it caches, and what it saves",
    "--report": "at exit, print what was saved to stderr",
    "--trace-loads": "print the lines of the program that cause CA loads, in any library",
}
# The folder with our sitecustomize.py.
_SITE = os.path.join(os.path.dirname(os.path.abspath(__file__)), "site")

_options: Options = {}  # Those that are in effect in this process.


def say(message: str) -> None:
    from .._diagnostics import counts

    counts.print_to_stderr(f"cachedssl: {message}")


def say_what_is_covered() -> None:
    """Without this, --report and --verbose would print nothing if no covered process ever ran."""
    if _switch.is_disabled():
        say("CACHEDSSL_DISABLE has turned it off")
    elif _can_cover_new_pythons():  # If not, cover_new_pythons has said so already.
        say(f"covering processes that run on {sys.executable}. Those that use the cache say so.")


def options_in(*variables: str, more: str = "", is_quiet: bool = False) -> Options:
    """The options in these environment variables, and then in `more`. A later value wins.

    A bad option is only left out, since a variable may reach programs that nobody meant to stop.
    """
    words = []
    for variable in variables:
        text = os.environ.get(variable, "").strip(" \t\r\n\"'")  # Env files leave these in.
        words += text.split()
    words += more.split()

    options = {}
    while words:
        word = words.pop(0)
        if word == "--cache-size" and words:
            word += "=" + words.pop(0)
        name, _, value = word.partition("=")
        if word in FLAGS:
            options[word] = ""
        elif name == "--cache-size" and _is_positive_number(value):
            options[name] = str(int(value))
        elif not is_quiet:
            say(f"ignoring a bad option in {variables[0]}: {word}")
    return options


def _is_positive_number(text: str) -> bool:
    return text.isdecimal() and int(text) > 0


def _as_text(options: Options) -> str:
    words = []
    for name, value in sorted(options.items()):
        if value:
            words.append(f"{name}={value}")
        else:
            words.append(name)
    return " ".join(words)


def _can_cover_new_pythons() -> bool:
    """PYTHONPATH has no way to name a folder whose path contains its separator."""
    return os.pathsep not in _SITE


def cover_new_pythons(options: Options) -> None:
    """Sets the environment so that every new interpreter runs our sitecustomize."""
    if not _can_cover_new_pythons():
        say(f"cannot cover a new Python: {_SITE} has {os.pathsep!r}")
        return
    inherited = os.environ.get("PYTHONPATH", "")
    if not inherited:
        os.environ["PYTHONPATH"] = _SITE
    elif _SITE not in inherited.split(os.pathsep):
        os.environ["PYTHONPATH"] = _SITE + os.pathsep + inherited
    os.environ["CACHEDSSL_FLAGS"] = _as_text(options)
    # Any Python may inherit these variables. This one lets sitecustomize start us only in ours.
    os.environ["CACHEDSSL_PYTHON"] = ascii((os.path.realpath(sys.prefix), sys.version))


def start_auto() -> None:
    """For `import cachedssl.auto`. If the launcher has started us already, its options stay."""
    if _switch.launcher_options:
        return
    options = options_in("CACHEDSSL_OPTIONS")
    if "--children" in options:
        cover_new_pythons(options)
    _put_into_effect(options, is_main=True)


def start(variable: str, is_main: bool) -> None:
    """Our sitecustomize calls this in each new Python, with the launcher's options in `variable`.

    Under nested launchers, that file may belong to another version, so this signature must stay.
    """
    if _switch.launcher_options:
        return
    # A child may have been given options of its own. The launcher has named any bad ones.
    options = options_in("CACHEDSSL_OPTIONS", is_quiet=True)
    options.update(options_in(variable))
    _put_into_effect(options, is_main)
    if is_main and "--report" in _options:
        _say_what_is_covered_before_exec()
    if _will_opentelemetry_hide_us():
        say(
            "opentelemetry-instrument hides cachedssl from the program that it starts. "
            "Put cachedssl after it, directly before the program."
        )


def _will_opentelemetry_hide_us() -> bool:
    """opentelemetry-instrument puts its own sitecustomize first, and that does not run ours."""
    command = os.path.basename(sys.argv[0]).replace(".exe", "")
    if command != "opentelemetry-instrument":
        return False
    runs_the_launcher = "cachedssl" in map(os.path.basename, sys.argv)
    return not runs_the_launcher


def _say_what_is_covered_before_exec() -> None:
    """A wrapper such as `poetry run` replaces itself, and so never prints its report."""
    from .._patches import Function, Hook

    main_process = os.getpid()
    has_spoken = False

    def speak_first(execute: Function, /, *args: object, **kwargs: object) -> object:
        nonlocal has_spoken
        if os.getpid() == main_process and not has_spoken:
            has_spoken = True  # execvp comes here once for each directory of PATH.
            say_what_is_covered()
        return execute(*args, **kwargs)

    # The other exec functions call these two.
    Hook(os, "execv", speak_first).add()
    Hook(os, "execve", speak_first).add()


def _put_into_effect(options: Options, is_main: bool) -> None:
    """`is_main` is true in the program's first process, and false in its children."""
    _options.update(options)
    _switch.launcher_options = _as_text(_options) or "no options"
    if "--report" in _options or "--trace-loads" in _options:
        __import__(f"{PACKAGE}._report")  # From now on, forks are counted.
        main_process = os.getpid() if is_main else None
        atexit.register(_print_at_exit, main_process)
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
    ImportWatcher(("urllib3", "requests.adapters"), _install).start()


def _set_cache_size(cache_module: ModuleType) -> None:
    cache_module.default_cache._tables.maxsize = int(_options["--cache-size"])


def _install(imported: ModuleType) -> None:
    is_the_package = hasattr(sys.modules.get("urllib3"), "__path__")
    if not is_the_package:  # A program may have a urllib3.py of its own.
        return

    from .._install import install_for_launcher

    install_for_launcher(
        share_connections="--share-connections" in _options,
        other_clients="--other-clients" in _options,
    )


def _print_at_exit(main_process: int | None) -> None:
    """The main process always prints. A child prints only if it has something to show."""
    from .._diagnostics import counts
    from .._report import report

    is_main = os.getpid() == main_process  # A forked child inherits this exit handler.
    write = counts.print_to_stderr if is_main else counts.print_progress
    result = report()
    figures = (result.loads, result.loads_saved, result.connections_reused, result.bypassed)
    should_report = is_main or any(figures)
    if "--report" in _options and should_report:
        write(str(result))
    if "--trace-loads" in _options:
        from . import trace

        if is_main or trace.totals:
            write(trace.table())
