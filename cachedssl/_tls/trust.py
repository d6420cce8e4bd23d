"""The one way in for CA material."""

from __future__ import annotations

import os
import ssl

from .._errors import BadFile, ContextError, Uncacheable
from .._reporting.events import CALoad, clock
from .files import Files, Snapshot
from .openssl import TrustStore
from .settings import TLSSettings, system_store_paths


def load(store: TrustStore, settings: TLSSettings, files: Files, may_repair: bool) -> CALoad:
    started = clock()
    result = CALoad()
    if settings.system_store:
        store.context.load_default_certs()
        require_system_store(store, settings, files)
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
            _load_file(store, files[source], may_repair, result)
    result.certificate_count = store.certificate_count()
    for path in result.directories:
        _load_directory(store, files[path], settings)
    result.seconds = clock() - started
    return result


def _load_file(store: TrustStore, file: Snapshot, may_repair: bool, result: CALoad) -> None:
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


def _load_directory(store: TrustStore, directory: Snapshot, settings: TLSSettings) -> None:
    name = directory.name_to_load()
    places = name.split(os.pathsep)  # To OpenSSL it is a list, and so it is on stock.
    if len(places) > 1 and directory.path not in settings.ca_paths:
        places = [name]  # In extra_ca, it means the directory that it names.
    else:
        store.context.load_verify_locations(capath=name)
    if settings.extra_ca:
        from .directory import load_entries

        for place in filter(os.path.isdir, places):
            load_entries(store, place)


def require_system_store(store: TrustStore, settings: TLSSettings, files: Files) -> None:
    """load_default_certs reports no failure, not even for want of a file descriptor."""
    error = Uncacheable("the system store did not load whole", "Check SSL_CERT_FILE.")
    if settings.system_store != system_store_paths():
        raise error
    file = files[settings.system_store[0]]
    if file.problem or file.is_directory:
        return
    data = file.read()
    if store.certificate_count() == 0 and b"BEGIN" in data:
        raise error
    store.texts.append(data)
