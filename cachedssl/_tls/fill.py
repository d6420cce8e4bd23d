"""Fills a new context with the CAs and the identity that its settings name."""

from __future__ import annotations

import os
import ssl
from typing import Any, NamedTuple

from .._diagnostics.counts import clock
from .._diagnostics.events import CALoad
from .._errors import BadFile, ContextError, TooWeak, Uncacheable
from .._formats import blocks
from .._patches import replaced_members
from . import frozen
from .files import BEING_REPLACED, Files, Snapshot, is_refusal, raise_unless_about_a_file
from .settings import Configure, Identity, TLSSettings, system_store_paths
from .trust_store import TrustStore


class BuiltContext(NamedTuple):
    context: ssl.SSLContext
    client_chain: list[bytes]  # As DER.
    cas: CALoad
    ingredients: Any = None  # What a builder wants to be kept with the context.


def fill(
    context: ssl.SSLContext, settings: TLSSettings, files: Files, may_repair: bool
) -> BuiltContext:
    """Load the identity and the CAs, and then call `configure`.

    Where code that is not ours chose what to load, the context must hold exactly the files in its
    key. Otherwise it would be served to requests that never asked for the difference.
    """
    # The identity is first, because a half-rotated pair is retried and this load is cheap.
    try:
        client_chain = load_identity(context, settings.identity, files)
    except TooWeak:
        if settings.configure is None:
            raise
        client_chain = None  # It is tried again below: configure= may lower the security level.
    store = TrustStore(context)
    cas = load_cas(store, settings, files, may_repair)
    if frozen.is_ours(context) and store.certificate_count() is not None:  # For the cache.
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
    """Call `configure`, which may not turn checks off. `verify` alone decides whether to verify."""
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
            from .repaired import load_data

            load_data(store, source, result)
        elif files[source].is_directory:
            result.directories.append(source)
        else:
            _load_ca_file(store, files[source], may_repair, result)
    for path in result.directories:
        _load_ca_directory(store, files[path], settings)
    result.seconds = clock() - started
    return result


def _load_ca_file(store: TrustStore, file: Snapshot, may_repair: bool, result: CALoad) -> None:
    """OpenSSL gets the file as it is. Only its refusal starts a repair.

    A repair also finds certificates that OpenSSL passes over, so repairing a file that OpenSSL
    accepts would widen trust.
    """
    data = file.read()
    if store.try_load(data, file.path, cafile=file.name_to_load()):
        result.accepted.append((file.path, data))
        return
    if not may_repair:
        raise BadFile(f"OpenSSL refuses {file.path}", file.path)

    from .repaired import load_repaired

    # OpenSSL parses a whole file before it trusts any of it, so nothing is left of the attempt.
    load_repaired(store, data, file.path)
    result.repaired.append(file.path)


def _load_ca_directory(store: TrustStore, directory: Snapshot, settings: TLSSettings) -> None:
    name = directory.name_to_load()
    places = name.split(os.pathsep)  # To OpenSSL it is a list, and so it is on stock.
    if len(places) > 1 and directory.path not in settings.ca_paths:
        places = [name]  # In extra_ca, it means the directory that it names.
    else:
        store.context.load_verify_locations(capath=name)
    if settings.extra_ca:
        from .repaired import load_entries

        for place in filter(os.path.isdir, places):
            load_entries(store, place)


def _require_system_store(store: TrustStore, settings: TLSSettings, files: Files) -> None:
    """Raise if the system store that was loaded may not be the one in the key.

    load_default_certs reports no failure, not even for want of a file descriptor. An empty context
    would then be cached, and refuse every server for good.
    """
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


def load_identity(context: ssl.SSLContext, identity: Identity | None, files: Files) -> list[bytes]:
    """Returns the certificates, as DER."""
    if identity is None:
        return []
    try:
        if identity.is_any_format:
            from .client_cert import load_any_format

            chain = load_any_format(context, identity, files)
        else:
            chain = _load_as_stock_does(context, identity, files)
    except BEING_REPLACED as error:
        paths = [source for source in (identity.cert, identity.key) if isinstance(source, str)]
        raise BadFile(f"Cannot read {' or '.join(paths)}: {error.strerror}.", *paths) from None
    except OSError as error:
        raise_unless_about_a_file(error)
        raise
    return list(blocks.decoded(chain, blocks.CERTIFICATE_LABELS))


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
    block = blocks.first(key.read(), "PRIVATE KEY")
    if block and (block.label.startswith("ENCRYPTED") or block.body.startswith(b"Proc-Type")):
        raise BadFile(
            f"Cannot use {key.path}: the private key is encrypted. "
            "Pass cert=cachedssl.ClientCert(..., password=...).",
            key.path,
        )
