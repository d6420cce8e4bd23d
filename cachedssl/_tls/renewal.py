"""A client certificate and its key are replaced one after the other. Which pair is in force?

In between, the two do not load. An open connection needs neither file, so on stock it goes on
serving. Here it does too: the old pair stays in force until the files load again.
"""

from __future__ import annotations

import ssl
from collections import OrderedDict
from typing import Optional, Tuple

from .._errors import BadFile, TooWeak
from .._locking import remember
from .files import MAX_PATHS, Files
from .fill import load_identity
from .settings import ContentKey, Identity

Digests = Optional[Tuple[object, ...]]

# For the paths of each identity, the digests of their last content that loaded.
in_force: OrderedDict[object, Digests] = OrderedDict()


def name_of(identity: Identity, content: ContentKey) -> object:
    """Its paths, and the digests of its password and of any part that is in memory."""
    parts = zip(identity, content.identity or ())
    return tuple(given if isinstance(given, str) else digest for given, digest in parts)


def digests_in_force(name: object, identity: Identity, files: Files, digests: Digests) -> Digests:
    """`digests`, which are those of `files`, unless they are new and do not load."""
    earlier = in_force.get(name, digests)
    if earlier != digests and _is_broken(identity, files):
        return earlier
    remember(in_force, name, digests, MAX_PATHS)
    return digests


def _is_broken(identity: Identity, files: Files) -> bool:
    if any(file.problem for file in files.values()):  # A pipe, for one, can be read only once.
        return False
    try:
        load_identity(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), identity, files)
    except BadFile as error:
        return not isinstance(error, TooWeak)  # configure= may allow that.
    return False
