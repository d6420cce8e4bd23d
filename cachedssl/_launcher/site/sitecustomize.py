"""Starts cachedssl in a Python that the launcher runs, and then runs that one's own sitecustomize.

Python imports this file at start-up, because the launcher has put its folder on PYTHONPATH. Any
Python may inherit that variable, so the file keeps to syntax that Python 2 knows too.
"""

import os
import sys

# The program must not see our folder on its path, and the next sitecustomize is found without it.
_here = os.path.dirname(__file__)
sys.path[:] = [entry for entry in sys.path if entry != _here]
_launchers_python = os.environ.pop("CACHEDSSL_MAIN", "")  # Only the first process gets it.


def _is_the_launchers_python():  # type: () -> bool
    if sys.version_info.major == 2:  # noqa: UP036  Python 2 gets here too, and lacks ascii().
        return False
    this_python = ascii((os.path.realpath(sys.prefix), sys.version))
    return os.environ.get("CACHEDSSL_PYTHON") == this_python


def _import_the_package():  # type: () -> None
    """The launcher may have found cachedssl in a folder that is not on this process's path.

    Other modules in that folder could hide the standard library. So it is on the path only while
    cachedssl/__init__.py runs, which imports nothing.
    """
    package_folder = os.path.dirname(os.path.dirname(_here))
    sys.path.insert(0, os.path.dirname(package_folder))
    try:
        __import__("cachedssl")
    finally:
        del sys.path[0]


def _start_if_same_python():  # type: () -> bool
    """Returns whether it has started cachedssl."""
    if not _is_the_launchers_python():
        return False
    _import_the_package()
    from cachedssl._launcher.start import start

    start("CACHEDSSL_FLAGS", is_main=bool(_launchers_python))
    return True


def _stay_first_for_children():  # type: () -> None
    """Puts our folder first on PYTHONPATH again, since the other sitecustomize may have changed it.

    OpenTelemetry's puts its own folder first, and another may drop ours.
    """
    entries = [_here]
    inherited = os.environ.get("PYTHONPATH", "")
    if inherited:
        entries += [entry for entry in inherited.split(os.pathsep) if entry != _here]
    os.environ["PYTHONPATH"] = os.pathsep.join(entries)


def _say_that_this_is_another_python():  # type: () -> None
    cause = sys.executable + " is another Python"
    effect = "only processes that it starts on " + _launchers_python + " are covered"
    sys.stderr.write("cachedssl: " + cause + ", so " + effect + "\n")


_has_started = _start_if_same_python()

# Python imports only one sitecustomize, so we import the one that this file has hidden, if any.
_this_module = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError as error:
    sys.modules["sitecustomize"] = _this_module  # The import that runs this file expects one there.
    _missing_module = getattr(error, "name", "sitecustomize")  # Python 2 does not give the name.
    if _missing_module != "sitecustomize":  # There is one, and an import inside it has failed.
        raise
finally:
    _stay_first_for_children()
    if not _has_started:
        _has_started = _start_if_same_python()  # Nix's sitecustomize has only now set sys.prefix.
    if _launchers_python and not _has_started:
        _say_that_this_is_another_python()
