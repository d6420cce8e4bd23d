"""Fills a new context with the CAs and the identity that its settings name."""

from __future__ import annotations

import binascii
import os
import re
import ssl
from contextlib import suppress
from typing import Any, NamedTuple

from .._errors import BadFile, ContextError, TooWeak, Uncacheable, Unshareable
from .._patches import replaced_members
from .._reporting.counts import clock
from .._reporting.events import CALoad
from . import frozen
from .files import BEING_REPLACED, Files, Snapshot, is_refusal, raise_unless_about_a_file
from .settings import Configure, Identity, TLSSettings, system_store_paths

# BEGIN starts a line, or follows a byte order mark. It comes first, which makes the search quick.
_BLOCK = rb"-----BEGIN (?<![^\n\xbf]-----BEGIN )(?:X509 |TRUSTED )?%s-----[ \t\r]*\n([^-]*)-----END"


class BuiltContext(NamedTuple):
    context: ssl.SSLContext
    client_chain: list[bytes]  # As DER.
    cas: CALoad
    ingredients: Any = None  # What a builder wants to be kept with the context.


def fill(
    context: ssl.SSLContext, settings: TLSSettings, files: Files, may_repair: bool
) -> BuiltContext:
    # The identity is first, because a half-rotated pair is retried and this load is cheap.
    try:
        client_chain = load_identity(context, settings.identity, files)
    except TooWeak:
        if settings.configure is None:
            raise
        client_chain = None  # configure= may lower the security level.
    store = TrustStore(context)
    cas = load_cas(store, settings, files, may_repair)
    if frozen.is_ours(context) and cas.certificate_count is not None:  # For the cache.
        # OpenSSL finds the system store through the environment, and a wrapper may load anything.
        trusts_the_system = settings.system_store and settings.verify_mode != ssl.CERT_NONE
        if trusts_the_system or replaced_members(type(context).__bases__[0]):
            store.require_exact()
    if settings.configure is not None:
        _configure(context, settings.configure.function)
    if client_chain is None:
        client_chain = load_identity(context, settings.identity, files)
    return BuiltContext(context, client_chain, cas)


def _configure(context: ssl.SSLContext, configure: Configure) -> None:
    context.check_hostname = context.verify_mode != ssl.CERT_NONE  # The same on every urllib3.
    before = context.verify_mode, context.check_hostname
    try:
        configure(context)
    except OSError as error:
        raise ContextError(f"configure= failed: {error}") from error
    if (context.verify_mode, context.check_hostname) != before:
        raise ValueError(
            "configure= may not change verify_mode or check_hostname. Use the verify argument."
        )


def load_cas(store: TrustStore, settings: TLSSettings, files: Files, may_repair: bool) -> CALoad:
    started = clock()
    result = CALoad()
    if settings.system_store:
        store.context.load_default_certs()
        _require_system_store(store, settings, files)
    if settings.ca_data is not None:
        data = settings.ca_data
        text = data if isinstance(data, str) else ssl.DER_cert_to_PEM_cert(data)
        if not store.try_load(text.encode(), cadata=data):
            raise ContextError("OpenSSL refuses ca_cert_data")
    for source in settings.ca_paths + settings.extra_ca:
        if isinstance(source, bytes):
            from . import repaired

            repaired.load_data(store, source, result)
        elif files[source].is_directory:
            result.directories.append(source)
        else:
            _load_ca_file(store, files[source], may_repair, result)
    result.certificate_count = store.certificate_count()
    for path in result.directories:
        _load_ca_directory(store, files[path], settings)
    result.seconds = clock() - started
    return result


def _load_ca_file(store: TrustStore, file: Snapshot, may_repair: bool, result: CALoad) -> None:
    data = file.read()
    if store.try_load(data, file.path, cafile=file.name_to_load()):
        result.accepted.append((file.path, data))
        return
    if not may_repair:
        raise BadFile(f"OpenSSL refuses {file.path}", file.path)

    from . import repaired

    # OpenSSL parses a whole file before it trusts any of it, so nothing is left of the attempt.
    repaired.load(store, data, file.path)
    result.repaired.append(file.path)


def _load_ca_directory(store: TrustStore, directory: Snapshot, settings: TLSSettings) -> None:
    name = directory.name_to_load()
    places = name.split(os.pathsep)  # To OpenSSL it is a list, and so it is on stock.
    if len(places) > 1 and directory.path not in settings.ca_paths:
        places = [name]  # In extra_ca, it means the directory that it names.
    else:
        store.context.load_verify_locations(capath=name)
    if settings.extra_ca:
        from . import repaired

        for place in filter(os.path.isdir, places):
            repaired.load_entries(store, place)


def _require_system_store(store: TrustStore, settings: TLSSettings, files: Files) -> None:
    """load_default_certs reports no failure, not even for want of a file descriptor."""
    error = Uncacheable("the system store did not load whole", "Check SSL_CERT_FILE.")
    if settings.system_store != system_store_paths():
        raise error
    file = files[settings.system_store[0]]
    if not file.is_sound_file:
        return
    data = file.read()
    if store.certificate_count() == 0 and b"BEGIN" in data:
        raise error
    store.texts.append(data)


class TrustStore:
    """The CAs of a context that is being filled."""

    def __init__(self, context: ssl.SSLContext) -> None:
        self.context = context
        self.texts: list[bytes] = []  # The PEM that OpenSSL has accepted.

    def try_load(self, text: bytes, name: str = "the CAs", **source: str | bytes) -> bool:
        """`source` holds `text`. False only if OpenSSL refuses that; other failures are raised."""
        try:
            self.context.load_verify_locations(**source)
        except BEING_REPLACED as error:
            raise BadFile(f"Cannot read {name}: {error.strerror}.", name) from None
        except OSError as error:
            if is_refusal(error):
                return False
            raise_unless_about_a_file(error)
            raise
        self.texts.append(text)
        return True

    def certificate_count(self) -> int | None:
        try:
            return self.context.cert_store_stats()["x509"]
        except (AttributeError, NotImplementedError):  # pyOpenSSL's and truststore's do not say.
            return None

    def require_exact(self) -> None:
        """For a load by code that is not ours: the context holds `texts`, no more and no less.

        get_ca_certs lists only CAs. Any other certificate is there if adding it adds nothing.
        """
        context, text = self.context, b"\n".join(self.texts)
        certificates = _blocks(text, b"CERTIFICATE")
        listed = set(context.get_ca_certs(binary_form=True))
        before = context.cert_store_stats()
        native: Any = type(context).__mro__[-2]  # The class that nobody can patch.
        for certificate in certificates - listed:
            with suppress(ssl.SSLError):  # The counts below then differ.
                native.load_verify_locations(context, cadata=ssl.DER_cert_to_PEM_cert(certificate))
        expected = {**before, "x509": len(certificates), "crl": len(_blocks(text, b"CRL"))}
        if not (listed <= certificates and before == expected == context.cert_store_stats()):
            reason = "the context has CAs from a place that cachedssl does not watch, or lacks some"
            raise Unshareable(reason, "Remove any patch of SSLContext that changes what it loads.")


def _blocks(text: bytes, label: bytes) -> set[bytes]:
    """The DER of the blocks that OpenSSL's file reader takes, without any trust settings."""
    found = set()
    for block in re.finditer(_BLOCK % label, text):
        with suppress(binascii.Error):
            der = binascii.a2b_base64(block[1])
            size = 4 + int.from_bytes(der[2:4], "big")  # For under 256 bytes, this cuts nothing.
            found.add(der[:size])
    return found


def load_identity(context: ssl.SSLContext, identity: Identity | None, files: Files) -> list[bytes]:
    """Returns the certificates, as DER."""
    if identity is None:
        return []
    try:
        if identity.is_any_format:
            from . import client_cert

            chain = client_cert.load(context, identity, files)
        else:
            chain = _load_as_stock_does(context, identity, files)
    except BEING_REPLACED as error:
        paths = [source for source in (identity.cert, identity.key) if isinstance(source, str)]
        raise BadFile(f"Cannot read {' or '.join(paths)}: {error.strerror}.", *paths) from None
    except OSError as error:
        raise_unless_about_a_file(error)
        raise
    return list(_blocks(chain, b"CERTIFICATE"))


def _load_as_stock_does(context: ssl.SSLContext, identity: Identity, files: Files) -> bytes:
    cert = files[str(identity.cert)]
    key = files[str(identity.key or identity.cert)]
    password = identity.password
    if password is None:
        refuse_if_encrypted(key)
        if hasattr(context, "load_default_certs"):  # pyOpenSSL's has none.
            password = b""  # With none at all, OpenSSL would prompt on the terminal.
    chain = cert.read()
    try:
        context.load_cert_chain(cert.name_to_load(), key.name_to_load(), password)
    except OSError as error:
        if not is_refusal(error):
            raise

        from .client_cert import explain_plain_files

        explain_plain_files(identity, files, error)
    return chain


def refuse_if_encrypted(key: Snapshot) -> None:
    """urllib3 refuses an encrypted key file, but prompts for a key in the certificate's file."""
    if re.search(rb"BEGIN ENCRYPTED PRIVATE KEY|Proc-Type: *4,ENCRYPTED", key.read()):
        raise BadFile(
            f"Cannot use {key.path}: the private key is encrypted. "
            "Pass cert=cachedssl.ClientCert(..., password=...).",
            key.path,
        )
