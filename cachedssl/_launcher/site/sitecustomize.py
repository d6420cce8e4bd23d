"""Starts cachedssl in a Python that the launcher runs, and then runs that one's own sitecustomize.

Any Python may run this file, so it keeps to syntax that Python 2 knows too.
"""

import os
import sys

_here = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _here]

_is_main = bool(os.environ.pop("CACHEDSSL_MAIN", ""))
_python = (os.path.realpath(sys.prefix), sys.version)
if sys.version_info.major > 2 and os.environ.get("CACHEDSSL_PYTHON") == ascii(_python):
    # The launcher may have found the package by a way that this process lacks.
    sys.path.insert(0, os.path.dirname(os.path.dirname(os.path.dirname(_here))))
    from cachedssl._launcher.start import start

    del sys.path[0]
    start("CACHEDSSL_FLAGS", _is_main)
elif _is_main:
    sys.stderr.write("cachedssl: not caching, since " + sys.executable + " is another Python\n")

_ours = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError as error:
    sys.modules["sitecustomize"] = _ours  # The import that runs this file expects one there.
    if getattr(error, "name", "sitecustomize") != "sitecustomize":
        raise
finally:
    # Ours goes first for any children. OpenTelemetry's, which we have just run, would hide it.
    _path = [each for each in os.environ.pop("PYTHONPATH", "").split(os.pathsep) if each != _here]
    if "--children" in os.environ.get("CACHEDSSL_FLAGS", ""):
        _path.insert(0, _here)
    else:
        os.environ.pop("CACHEDSSL_FLAGS", None)
        os.environ.pop("CACHEDSSL_PYTHON", None)
    os.environ.update({"PYTHONPATH": os.pathsep.join(_path)} if any(_path) else {})
