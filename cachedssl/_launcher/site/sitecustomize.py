"""Starts cachedssl in a Python that the launcher runs, and then runs that one's own sitecustomize.

Any Python may run this file, so it keeps to syntax that Python 2 knows too.
"""

import os
import sys

_here = os.path.dirname(__file__)
sys.path[:] = [entry for entry in sys.path if entry != _here]
_launchers_python = os.environ.pop("CACHEDSSL_MAIN", "")  # Only the first process gets it.


def _start_if_same_python():  # type: () -> bool
    python = (os.path.realpath(sys.prefix), sys.version)
    if sys.version_info.major == 2 or os.environ.get("CACHEDSSL_PYTHON") != ascii(python):
        return False
    # The launcher may have found the package by a way that this process lacks. Its folder could
    # hide the standard library, so it is on the path only for __init__.py, which imports nothing.
    sys.path.insert(0, os.path.dirname(os.path.dirname(os.path.dirname(_here))))
    try:
        __import__("cachedssl")
    finally:
        del sys.path[0]
    from cachedssl._launcher.start import start

    start("CACHEDSSL_FLAGS", is_main=bool(_launchers_python))
    return True


def _stay_first_for_children():  # type: () -> None
    """OpenTelemetry's sitecustomize puts itself first, and another may drop ours."""
    inherited = os.environ.get("PYTHONPATH", "")
    entries = inherited.split(os.pathsep) if inherited else []
    others = [entry for entry in entries if entry != _here]
    os.environ["PYTHONPATH"] = os.pathsep.join([_here] + others)  # noqa: RUF005  For Python 2.


_has_started = _start_if_same_python()
_ours = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError as error:
    sys.modules["sitecustomize"] = _ours  # The import that runs this file expects one there.
    if getattr(error, "name", "sitecustomize") != "sitecustomize":
        raise
finally:
    _stay_first_for_children()
    if not _has_started:
        _has_started = _start_if_same_python()  # Nix's sitecustomize has only now set sys.prefix.
    if _launchers_python and not _has_started:
        sys.stderr.write("cachedssl: " + sys.executable + " is another Python, so only processes")
        sys.stderr.write(" that it starts on " + _launchers_python + " are covered\n")
