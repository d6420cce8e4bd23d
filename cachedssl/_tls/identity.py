"""Loads a client certificate and its key into a context."""

from __future__ import annotations

import re
import ssl
from contextlib import ExitStack

from .._errors import BadFile
from .._formats.markers import CERTIFICATE_BLOCK, is_encrypted
from .disk import is_refusal, raise_unless_about_a_file
from .files import Files, Snapshot
from .settings import Identity


class TooWeak(BadFile):
    """OpenSSL's security level does not allow the certificate."""


def load(context: ssl.SSLContext, identity: Identity | None, files: Files) -> list[bytes]:
    """Returns the certificates, as PEM."""
    if identity is None:
        return []
    with ExitStack() as stack:
        if identity.is_any_format:
            from . import client_cert

            cert, key, password, chain = client_cert.as_pem_files(identity, files, stack)
        else:
            cert_file = files[str(identity.cert)]
            key_file = files[str(identity.key or identity.cert)]
            if identity.password is None:
                refuse_if_encrypted(key_file)
            cert, key = cert_file.name_to_load(), key_file.name_to_load()
            password, chain = identity.password, cert_file.read()
        if password is None and hasattr(context, "load_default_certs"):  # pyOpenSSL's has none.
            password = b""  # With none at all, OpenSSL would prompt on the terminal.
        try:
            context.load_cert_chain(cert, key, password)
        except OSError as error:
            if is_refusal(error) or isinstance(error, FileNotFoundError):
                raise _explain(identity, files, error) from None
            raise_unless_about_a_file(error)
            raise
    return CERTIFICATE_BLOCK.findall(chain)


def _explain(identity: Identity, files: Files, error: OSError) -> BadFile:
    from . import client_cert

    if not re.search(r"(?i)too.(small|weak)", str(error)):
        return client_cert.explain(identity, files, error)
    name = client_cert.name_of(identity.cert, "cert")
    return TooWeak(
        f"Cannot use {name}: its key or signature is too weak for OpenSSL's security level. "
        "Replace it, or set a lower SECLEVEL in configure=.",
        name,
    )


def refuse_if_encrypted(key: Snapshot) -> None:
    """urllib3 refuses an encrypted key file, but prompts for a key in the certificate's file."""
    if is_encrypted(key.read()):
        raise BadFile(
            f"Cannot use {key.path}: the private key is encrypted. "
            "Pass cert=cachedssl.ClientCert(..., password=...).",
            key.path,
        )
