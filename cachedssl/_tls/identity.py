"""Loads a client certificate and its key into a context."""

from __future__ import annotations

import ssl

from .._errors import BadFile
from .._formats.markers import CERTIFICATE_BLOCK, is_encrypted
from .disk import BEING_REPLACED, is_refusal, raise_unless_about_a_file
from .files import Files, Snapshot
from .settings import Identity


def load(context: ssl.SSLContext, identity: Identity | None, files: Files) -> list[bytes]:
    """Returns the certificates, as PEM."""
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
    return CERTIFICATE_BLOCK.findall(chain)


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

        from .refusals import explain_plain_files

        raise explain_plain_files(identity, files, error) from None
    return chain


def refuse_if_encrypted(key: Snapshot) -> None:
    """urllib3 refuses an encrypted key file, but prompts for a key in the certificate's file."""
    if is_encrypted(key.read()):
        raise BadFile(
            f"Cannot use {key.path}: the private key is encrypted. "
            "Pass cert=cachedssl.ClientCert(..., password=...).",
            key.path,
        )
