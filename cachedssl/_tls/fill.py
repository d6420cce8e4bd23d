"""Fills a new context with the CAs and the identity that its settings name."""

from __future__ import annotations

import os
import ssl
from typing import Any, NamedTuple

from .._diagnostics.counts import clock
from .._diagnostics.events import CALoad
from .._errors import BadFile, ContextError, LockedFile, SingleUseOnly, TooWeak
from .._formats import blocks
from .._patches import replaced_members, temporarily
from . import system_store
from .files import BEING_REPLACED, MAX_BYTES, Files, Snapshot, is_refusal, raise_unless_about_a_file
from .settings import Identity, Source, TLSSettings
from .trust_store import TrustStore
from .watch import Watch

_OPENSSLS_DEFAULTS = object()


class BuiltContext(NamedTuple):
    context: ssl.SSLContext
    client_chain: list[bytes]  # As DER.
    cas: CALoad
    watch: Watch
    ingredients: Any = None  # What a builder wants to be kept with the context.


def fill(store: TrustStore, settings: TLSSettings, files: Files, may_repair: bool) -> BuiltContext:
    """With `may_repair`, a CA file that OpenSSL refuses is converted in memory."""
    try:
        return _fill(store, settings, files, may_repair)
    except SingleUseOnly as obstacle:
        # The cache remembers this error. With this, it tries again once a watched file changes.
        obstacle.are_files_current = store.watch.is_current
        raise


def _fill(store: TrustStore, settings: TLSSettings, files: Files, may_repair: bool) -> BuiltContext:
    """Load the identity and the CA files, call `configure`, and add the directories' entries.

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
    if settings.configure is not None:
        from .configure import run

        run(store, settings.configure.function)
    started = clock()
    store.load_entries()
    cas.seconds += clock() - started
    _require_exact_if_wrapped(store)
    if client_chain is None:
        client_chain = load_identity(context, settings.identity, files)
    return BuiltContext(context, client_chain, cas, store.watch)


def _require_exact_if_wrapped(store: TrustStore) -> None:
    """A wrapper around a loader may load anything."""
    if not store.is_for_cache or store.certificate_count() is None:
        return
    if replaced_members(store.library_class()):
        store.require_exact()


def _load_cas(store: TrustStore, settings: TLSSettings, files: Files, may_repair: bool) -> CALoad:
    started = clock()
    result = CALoad()
    if settings.system_store:
        _load_system_store(store, settings.system_store, files)
    if settings.ca_data is not None:
        _load_ca_data(store, settings.ca_data)
    for path in settings.ca_paths:
        if files[path].is_directory:
            _load_ca_directory(store, files[path], settings)
            result.note_directory(path, files[path].entries)
        else:
            _load_bundle(store, path, files, may_repair, result)
    for source in settings.extra_ca:
        if isinstance(source, str) and files[source].is_directory:
            store.add_directories([files[source]], is_extra=True)
            result.note_directory(source, files[source].entries)
        else:
            _load_bundle(store, source, files, may_repair, result)
            store.extra_texts.append(store.texts[-1])
    result.seconds = clock() - started
    return result


def _load_ca_data(store: TrustStore, data: str | bytes) -> None:
    """urllib3's `ca_cert_data` is PEM as text, or else DER."""
    if isinstance(data, str):
        pem = data
    else:
        pem = ssl.DER_cert_to_PEM_cert(data)
    if not store.try_load(pem.encode(), cadata=data):
        raise ContextError("OpenSSL refuses ca_cert_data")


def _load_system_store(store: TrustStore, paths: tuple[str, ...], files: Files) -> None:
    """urllib3 calls load_default_certs, and so do we.

    That would add OpenSSL's look-up in a directory, which a cached context must not have. So there
    its loads are only noted. If they are the expected ones, we make them ourselves.
    """
    if not store.is_for_cache:
        store.context.load_default_certs()
        return
    asked_for: list[object] = []

    def note_defaults() -> None:
        asked_for.append(_OPENSSLS_DEFAULTS)

    def note_load(cafile: object = None, capath: object = None, cadata: object = None) -> None:
        path = cafile or capath
        if path:
            asked_for.append(path)
        else:  # Windows' own store.
            store.load(cadata=cadata)

    loaders = {"set_default_verify_paths": note_defaults, "load_verify_locations": note_load}
    with temporarily(store.context, loaders):
        store.context.load_default_certs(*store.purpose)
    fallbacks = [path for path in system_store.fallbacks() if path is not None]
    if asked_for != [*fallbacks, _OPENSSLS_DEFAULTS]:
        raise SingleUseOnly("a patch loads CAs that cachedssl does not watch")
    is_accepted = store.load_system_store(paths, files)
    if (
        not is_accepted and paths[0] in fallbacks
    ):  # Python raises for a fallback, but no other file.
        raise SingleUseOnly(f"OpenSSL refuses {paths[0]}", "Install the system's CAs again.")


def _load_bundle(
    store: TrustStore, source: Source, files: Files, may_repair: bool, result: CALoad
) -> None:
    """OpenSSL gets a file or data as it is. Only its refusal starts a repair.

    It parses a whole file before it trusts any of it, so nothing is left of a refused attempt.
    """
    if isinstance(source, str):
        name = source
        data = files[source].read()
        is_accepted = store.try_load(data, name, cafile=files[source].name_to_load())
    else:
        name = "the data given as extra_ca"
        data = source
        is_accepted = len(data) <= MAX_BYTES and blocks.has_cas(data) and store.try_load_text(data)
    if is_accepted:
        result.note_loaded(name, data, is_repaired=False)
        return
    if not may_repair:
        raise BadFile(f"OpenSSL refuses {name}", name)

    from .repaired import load_refused

    loaded = load_refused(store, data, source)
    # Data may come in any form. Only a file is expected to be plain PEM, and so gets a warning.
    is_repaired = loaded != data and isinstance(source, str)
    result.note_loaded(name, loaded, is_repaired)


def _load_ca_directory(store: TrustStore, directory: Snapshot, settings: TLSSettings) -> None:
    if store.may_look_up and not settings.extra_ca:  # extra_ca could hide a CA from the look-up.
        store.load(capath=directory.path)
    elif os.pathsep in directory.path:  # To OpenSSL that is a list, and so in `verify` it is too.
        store.add_directories(store.directories_in(directory.path))
    else:
        store.add_directories([directory])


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
        paths = identity.paths()
        raise LockedFile(f"Cannot read {' or '.join(paths)}: {error.strerror}.", *paths) from None
    except OSError as error:
        raise_unless_about_a_file(error)
        raise
    return list(blocks.der_of(chain, blocks.CERTIFICATE_LABELS))


def _load_as_stock_does(context: ssl.SSLContext, identity: Identity, files: Files) -> bytes:
    cert = files[str(identity.cert)]
    key = files[identity.key_path()]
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
