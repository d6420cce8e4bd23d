"""Has a library's own factory build the shared context."""

from __future__ import annotations

import base64
import re
import ssl
from typing import NamedTuple

from .._errors import BadFile, Uncacheable
from .._patches import Function
from .._reporting.events import CALoad, clock
from .._tls import frozen, identity
from .._tls.context import BuiltContext, ca_digests, fill
from .._tls.disk import BEING_REPLACED
from .._tls.files import Files
from .._tls.settings import TLSSettings
from .._tls.trust import require_system_store
from .seams import hidden_inputs, require_standard

_BODY = re.compile(rb"CERTIFICATE-----([^-]*)-----END")
_LEAD_BYTES = 192  # Enough for a certificate's length, serial number and most of its issuer.


class Loaded(NamedTuple):
    """What went into a shared context, so that a client can be given the same later."""

    bundle: bytes | None
    directories: tuple[str, ...]


class Factory(NamedTuple):
    """A call of a library's function. It is in the cache key."""

    library: str
    functions: tuple[Function, ...]  # The one to call, and then those that it calls.
    arguments: tuple[object, ...]
    alpn: tuple[str, ...]  # What the library sets before each handshake.
    inputs: tuple[object, ...]
    loads_cas: bool = True  # Otherwise urllib3 loads them as it connects.

    def build(self, settings: TLSSettings, files: Files, may_repair: bool) -> BuiltContext:
        started = clock()
        try:
            context: ssl.SSLContext = self.functions[0](*self.arguments)
        except (ssl.SSLError, *BEING_REPLACED) as error:
            raise BadFile(str(error)) from None
        seconds = clock() - started
        require_standard(type(context))
        loaded = _read(settings, files)
        frozen.record_writes(context, self.alpn)
        if self.loads_cas:
            _require_no_other_ca(context, loaded)
            if settings.system_store:
                require_system_store(context, settings, files)
            chain = identity.load(context, settings.identity, files)
            cas = CALoad()
            cas.seconds = seconds
            built = BuiltContext(context, chain, cas)
        else:
            built = fill(context, settings, files, may_repair=False)
        vars(context)["_cachedssl_loaded"] = loaded
        frozen.freeze(context, ca_digests(settings, files))
        return built

    def is_in_force(self) -> bool:
        return self.inputs == hidden_inputs(self.functions)


def loaded_into(context: ssl.SSLContext) -> Loaded:
    loaded: Loaded = vars(context)["_cachedssl_loaded"]
    return loaded


def _read(settings: TLSSettings, files: Files) -> Loaded:
    """Each library loads one file, and perhaps names directories after it."""
    path, *directories = settings.ca_paths or settings.system_store
    file = files[path]
    bundle = None if file.problem or file.is_directory else file.read()
    return Loaded(bundle, tuple(filter(None, directories)))


class ForeignCA(Uncacheable):
    def __init__(self) -> None:
        reason = "the library's context has CAs from a place that cachedssl does not watch"
        super().__init__(reason, "Remove any patch that adds them.")


def _require_no_other_ca(context: ssl.SSLContext, loaded: Loaded) -> None:
    """The factory chose its files itself, and opened them through any symlinks."""
    candidates: dict[bytes, list[bytes]] = {}
    for body in _BODY.findall(loaded.bundle or b""):
        try:
            block = base64.b64decode(body)
        except ValueError:
            continue
        candidates.setdefault(block[:_LEAD_BYTES], []).append(block)
    for certificate in context.get_ca_certs(binary_form=True):
        # Trust settings may follow a certificate in its block.
        blocks = candidates.get(certificate[:_LEAD_BYTES], [])
        if not any(block.startswith(certificate) for block in blocks):
            raise ForeignCA
