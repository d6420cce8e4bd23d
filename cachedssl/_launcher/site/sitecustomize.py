"""Starts cachedssl in a child of `--children`, and then runs the child's own sitecustomize.

Any Python may run this file, so it keeps to syntax that Python 2 knows too.
"""

import os
import sys

_here = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _here]

_python = (os.path.realpath(sys.prefix), sys.version)
if sys.version_info.major > 2 and os.environ.get("CACHEDSSL_PYTHON") == ascii(_python):
    # The parent may have found the package by a way that this child lacks.
    sys.path.insert(0, os.path.dirname(os.path.dirname(os.path.dirname(_here))))
    try:
        __import__("cachedssl")
    finally:
        del sys.path[0]
    from cachedssl._launcher.start import options_in, start

    start(options_in("CACHEDSSL_FLAGS"), is_child=True)

_ours = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError as error:
    sys.modules["sitecustomize"] = _ours  # The import that runs this file expects one there.
    if getattr(error, "name", "sitecustomize") != "sitecustomize":
        raise
