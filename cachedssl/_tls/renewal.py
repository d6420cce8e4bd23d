"""A client certificate and its key are replaced one after the other. Which pair is in force?

In between, the two do not load. An open connection needs neither file, so on stock it goes on
serving. Here it does too: the old pair stays in force until the files load again.
"""

from __future__ import annotations

import ssl
from collections import OrderedDict

from .._errors import BadFile, TooWeak
from .._locking import remember
from .files import MAX_PATHS, Files
from .fill import load_identity
from .settings import Identity

# For the paths of each identity, the digests of their last content that loaded.
in_force: OrderedDict[object, Identity] = OrderedDict()


def digests_in_force(identity: Identity, files: Files, new: Identity) -> tuple[object, Identity]:
    """The identity's key in `in_force`, and the digests in force: `new` unless they do not load."""
    # Its paths, and the digests of its password and of any part that is in memory.
    name = tuple(given if isinstance(given, str) else each for given, each in zip(identity, new))
    # A pipe, for one, can be read only once.
    if in_force.get(name, new) != new and not any(file.problem for file in files.values()):
        try:
            load_identity(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), identity, files)
        except BadFile as error:
            if not isinstance(error, TooWeak):  # configure= may allow that.
                return name, in_force.get(name, new)
    remember(in_force, name, new, MAX_PATHS)
    return name, new
