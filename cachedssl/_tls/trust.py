"""The one way in for CA material."""

from __future__ import annotations

import ssl

from .._errors import BadFile, Refused, Uncacheable
from . import advice
from .files import Files, is_refusal, raise_unless_about_a_file
from .settings import TLSSettings, system_store_paths


def load(
    context: ssl.SSLContext, settings: TLSSettings, files: Files, may_repair: bool
) -> tuple[bool, list[str]]:
    """Returns whether a file needed repair, and warnings about what OpenSSL passed over."""
    if settings.system_store:
        _load_system_store(context, settings.system_store, files)
    if settings.ca_data is not None and not is_accepted(context, cadata=settings.ca_data):
        raise Refused("OpenSSL refuses ca_cert_data")
    accepted, directories, is_repaired = [], [], False
    for source in settings.ca_paths + settings.extra_ca:
        if isinstance(source, bytes):
            from .._formats.ca import load_data

            accepted += load_data(context, source)
        elif (file := files[source]).is_directory:
            context.load_verify_locations(capath=file.target())
            directories.append(file)
        elif is_accepted(context, cafile=file.target()):
            accepted.append((file.path, file.read()))
        elif may_repair:  # OpenSSL parses a whole file before it trusts any of it.
            from .._formats.ca import load_repaired

            load_repaired(context, file.read(), file.path)
            is_repaired = True
        else:
            raise BadFile(f"OpenSSL refuses {file.path}", file.path)
    warnings = advice.about_files(context, accepted, directories)
    if directories and settings.extra_ca:
        from .._formats.directory import load_entries

        for directory in directories:
            load_entries(context, directory.target())
    return is_repaired, warnings


def is_accepted(context: ssl.SSLContext, **source: str | bytes) -> bool:
    """False only for OpenSSL's refusal of the content. Any other failure is raised."""
    try:
        context.load_verify_locations(**source)
    except FileNotFoundError as error:  # It has just been rotated away.
        raise BadFile(f"Cannot read {source['cafile']!s}: {error.strerror}.") from None
    except OSError as error:
        if is_refusal(error):
            return False
        raise_unless_about_a_file(error)
        raise
    return True


def _load_system_store(context: ssl.SSLContext, paths: tuple[str, ...], files: Files) -> None:
    context.load_default_certs()
    # That call reports no failure, not even for want of a file descriptor.
    file, is_empty = files[paths[0]], not context.cert_store_stats()["x509"]
    is_lost = is_empty and not (file.problem or file.is_directory) and b"BEGIN" in file.read()
    if is_lost or paths != system_store_paths():
        raise Uncacheable("the system store did not load whole", "Check SSL_CERT_FILE.")
