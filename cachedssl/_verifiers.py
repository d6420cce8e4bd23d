"""Joins the options with the kind of pool that they need. Sharing plugs in here, from above."""

from __future__ import annotations

import sys

from ._options import Options
from ._request.pool import Pool
from ._request.verify import Verifier


def verifier_for(options: Options, module: str) -> Verifier:
    if not options.share_connections:
        return Verifier(options, Pool, module)

    from ._sharing.pool import SharingPool

    return Verifier(options, SharingPool, module)


def close_shared_connections() -> None:
    """Nothing is idle before the module has been imported to its end."""
    close_all = getattr(sys.modules.get("cachedssl._sharing.idle"), "close_all", None)
    if close_all is not None:
        close_all()
