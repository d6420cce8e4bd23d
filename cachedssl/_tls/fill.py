"""Fills a new context with the CAs and the identity that its settings name."""

from __future__ import annotations

import os
import ssl
from typing import Any, NamedTuple

from .._diagnostics.counts import clock
from .._diagnostics.events import CALoad
from .._errors import BadFile, ContextError, TooWeak, Unshareable
from .._formats import blocks
from .._patches import replaced_members, temporarily
from . import frozen
from .files import BEING_REPLACED, MAX_BYTES, Files, Snapshot, is_refusal, raise_unless_about_a_file
from .settings import Identity, Source, TLSSettings
from .trust_store import TrustStore
from .watch import Watch


class BuiltContext(NamedTuple):
    context: ssl.SSLContext
    client_chain: list[bytes]  # As DER.
    cas: CALoad
    watch: Watch
    ingredients: Any = None  # What a builder wants to be kept with the context.


def fill(store: TrustStore, settings: TLSSettings, files: Files, may_repair: bool) -> BuiltContext:
    """Load the identity and the CAs, and then call `configure`.

    Where code that is not ours chose what to load, the context must hold exactly the files in its
    key. Otherwise it would be served to requests that never asked for the difference.
    """
    context = store.context
    # The identity is first, because a half-rotated pair is retried and this load is cheap.
    try:
        client_chain = load_identity(context, settings.identity, files)
    except TooWeak:
        if settings.configure is None:
            raise
        client_chain = None  # It is tried again below: configure= may lower the security level.
    cas = _load_cas(store, settings, files, may_repair)
    is_wrapped = frozen.is_ours(context) and replaced_members(type(context).__bases__[0])
    if is_wrapped and store.certificate_count() is not None:  # A wrapper may load anything.
        store.require_exact()
    if settings.configure is not None:
        from .configure import run

        run(store, settings.configure.function)
    if client_chain is None:
        client_chain = load_identity(context, settings.identity, files)
    return BuiltContext(context, client_chain, cas, store.watch)


def _load_cas(store: TrustStore, settings: TLSSettings, files: Files, may_repair: bool) -> CALoad:
    started = clock()
    result = CALoad()
    if settings.system_store:
        _load_system_store(store, settings.system_store, files)
    if (data := settings.ca_data) is not None:
        text = data if isinstance(data, str) else ssl.DER_cert_to_PEM_cert(data)
        if not store.try_load(text.encode(), cadata=data):
            raise ContextError("OpenSSL refuses ca_cert_data")
    for source in settings.ca_paths + settings.extra_ca:
        if isinstance(source, str) and files[source].is_directory:
            _load_ca_directory(store, files[source], settings)
            result.note_directory(source, files[source].entries)
        else:
            _load_bundle(store, source, files, may_repair, result)
    result.seconds = clock() - started
    return result


def _load_system_store(store: TrustStore, paths: tuple[str, ...], files: Files) -> None:
    """urllib3 calls load_default_certs, and so do we. For a shared context, we do its last step."""
    if not frozen.is_ours(store.context):
        store.context.load_default_certs()
        return
    calls: list[None] = []
    with temporarily(store.context, {"set_default_verify_paths": lambda: calls.append(None)}):
        store.context.load_default_certs(*store.purpose)
    if not calls:
        raise Unshareable("a patch loads CAs that cachedssl does not watch")
    store.load_system_store(paths, files)


def _load_bundle(
    store: TrustStore, source: Source, files: Files, may_repair: bool, result: CALoad
) -> None:
    """OpenSSL gets a file or data as it is. Only its refusal starts a repair.

    It parses a whole file before it trusts any of it, so nothing is left of a refused attempt.
    """
    if isinstance(source, str):
        name, data = source, files[source].read()
        is_accepted = store.try_load(data, name, cafile=files[source].name_to_load())
    else:
        name, data = "the data given as extra_ca", source
        is_accepted = len(data) <= MAX_BYTES and blocks.has_cas(data) and store.try_load_text(data)
    if not (is_accepted or may_repair):
        raise BadFile(f"OpenSSL refuses {name}", name)
    loaded = data
    if not is_accepted:
        from .repaired import load_refused

        loaded = load_refused(store, data, source)
    result.note_loaded(name, loaded, is_repaired=loaded != data and isinstance(source, str))


def _load_ca_directory(store: TrustStore, directory: Snapshot, settings: TLSSettings) -> None:
    """A look-up passes over a subject that the context has. extra_ca hides no CA in that way."""
    is_extra = directory.path not in settings.ca_paths
    is_a_list = os.pathsep in directory.path  # To OpenSSL it is, and so in `verify` it is too.
    if store.may_look_up and not (is_extra and is_a_list):
        store.load(capath=directory.path)
        if not settings.extra_ca:
            return
    places = [directory]
    if is_a_list and not is_extra:
        places = store.directories_in(directory.path)
    store.load_entries(places, [] if is_extra else store.texts, bundle=b"")


def load_identity(context: ssl.SSLContext, identity: Identity | None, files: Files) -> list[bytes]:
    """Returns the certificates, as DER."""
    if identity is None:
        return []
    try:
        if identity.is_any_format:
            from .client_cert import Material

            chain = Material(identity, files).load_into(context)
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

        from .client_cert import Material

        Material(identity, files).explain(error)
    return chain


def refuse_if_encrypted(key: Snapshot) -> None:
    """urllib3 refuses an encrypted key file, but prompts for a key in the certificate's file."""
    block = blocks.first(key.read(), "PRIVATE KEY")
    if block and block.is_encrypted:
        fix = "Pass cert=cachedssl.ClientCert(..., password=...)"
        raise BadFile(f"Cannot use {key.path}: the private key is encrypted. {fix}.", key.path)
