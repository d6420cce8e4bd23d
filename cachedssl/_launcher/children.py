"""--children: has every new interpreter run our sitecustomize, through its environment."""

from __future__ import annotations

import os
import sys

_SITE = os.path.join(os.path.dirname(os.path.abspath(__file__)), "site")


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
