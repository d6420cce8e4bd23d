"""Loads a client certificate and its key into a context."""

from __future__ import annotations

import re
import ssl
from contextlib import ExitStack

from .._errors import BadFile
from .files import Files, Snapshot, is_refusal, raise_unless_about_a_file
from .settings import TLSSettings

CERTIFICATE_BLOCK = rb"-----BEGIN CERTIFICATE-----[^-]*-----END CERTIFICATE-----"
_TOO_WEAK = r"(?i)too.(small|weak)"


def load(
    context: ssl.SSLContext, settings: TLSSettings, files: Files, may_defer: bool
) -> list[bytes] | None:
    """Returns the certificates as PEM, or None if they must wait for configure= to allow them."""
    identity = settings.identity
    if identity is None:
        return []
    with ExitStack() as stack:
        if identity.is_any_format:
            from .._formats.identity import as_pem_files

            cert, key, password, chain = as_pem_files(identity, files, stack)
        else:
            cert_file, key_file = (
                files[str(identity.cert)],
                files[str(identity.key or identity.cert)],
            )
            if identity.password is None:
                refuse_if_encrypted(key_file)
            cert, key, password = cert_file.target(), key_file.target(), identity.password
            chain = cert_file.read()
        if password is None and settings.environment.is_standard:
            password = b""  # With none at all, OpenSSL would prompt on the terminal.
        try:
            context.load_cert_chain(cert, key, password)
        except OSError as error:
            if not (is_refusal(error) or isinstance(error, FileNotFoundError)):
                raise_unless_about_a_file(error)
                raise
            is_too_weak = bool(re.search(_TOO_WEAK, str(error)))
            if is_too_weak and may_defer and settings.configure:
                return None
            from .._formats.identity import explain

            raise explain(identity, files, error, is_too_weak) from None
    return re.findall(CERTIFICATE_BLOCK, chain)


def is_encrypted(pem: bytes) -> bool:
    return bool(re.search(rb"BEGIN ENCRYPTED PRIVATE KEY|Proc-Type: *4,ENCRYPTED", pem))


def refuse_if_encrypted(key: Snapshot) -> None:
    """urllib3 refuses an encrypted key file, but prompts for a key in the certificate's file."""
    if is_encrypted(key.read()):
        raise BadFile(
            f"Cannot use {key.path}: the private key is encrypted. "
            "Pass cert=cachedssl.ClientCert(..., password=...).",
            key.path,
        )
