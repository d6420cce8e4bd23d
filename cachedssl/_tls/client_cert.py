"""Loads a ClientCert, in whatever form it came."""

from __future__ import annotations

import os
import re
import ssl
from contextlib import ExitStack
from itertools import islice

from .._formats import ciphers, identities, pkcs12
from .._formats.pem import Unreadable
from .._formats.reader import Item
from .disk import is_refusal
from .files import Files
from .memory import path_to, path_to_public, temporary_file
from .parts import Part, parts_of, read_contents
from .refusals import explain, may_be_a_mismatch, mismatch
from .settings import Identity

_MAX_LEAVES_TRIED = 10  # Each try may derive a key from the password.
_MAX_PASSWORD_BYTES = 1024  # OpenSSL's limit.
_PLAIN_KEY = re.compile(rb"(?m)^-----BEGIN [A-Z ]*PRIVATE KEY-----\r?\n\S")


def load(context: ssl.SSLContext, identity: Identity, files: Files) -> bytes:
    """Returns the certificates as PEM. The leaf is the one that OpenSSL matches with the key."""
    cert_part, key_part = parts_of(identity, files)
    read_contents(cert_part, key_part, identity.password)
    with cert_part.blamed("certificate"):
        certificates = identities.certificates(cert_part.contents)
        chains = list(islice(identities.chains(certificates), _MAX_LEAVES_TRIED + 1))
    with key_part.blamed("private key"):
        key = identities.private_key(key_part.contents)
    first_error = None
    for chain in chains[:_MAX_LEAVES_TRIED]:
        try:
            with ExitStack() as stack, key_part.blamed("private key"):
                key_path, password = _key_for_openssl(key, key_part, identity.password, stack)
                context.load_cert_chain(path_to_public(chain, stack), key_path, password)
            return chain
        except OSError as error:
            if not is_refusal(error):
                raise
            first_error = first_error or error
            if not may_be_a_mismatch(error):
                raise explain(cert_part, key_part, identity.password, error) from None
    if first_error is None or len(chains) > _MAX_LEAVES_TRIED:
        raise mismatch(cert_part, key_part, f"the {_MAX_LEAVES_TRIED} likeliest certificates")
    raise explain(cert_part, key_part, identity.password, first_error)


def _key_for_openssl(
    key: Item, part: Part, password: bytes | None, stack: ExitStack
) -> tuple[str, bytes]:
    """A path and a password. With no password at all, OpenSSL would prompt on the terminal."""
    if not ciphers.is_encrypted(key):
        password = None
    if password and len(password) > _MAX_PASSWORD_BYTES:
        raise Unreadable(f"OpenSSL takes no password of over {_MAX_PASSWORD_BYTES} bytes")
    pem = identities.key_as_pem(key)
    path = path_to(pem, stack)
    if path is None and part.file is not None and _PLAIN_KEY.search(part.data):
        path = part.file.name_to_load()
    if path is not None:
        return path, password or b""

    # It has to pass through a disk, and does so under a password that nobody keeps.
    if pkcs12.is_rsa_pss_key(key):
        raise Unreadable("on this system, an RSA-PSS key has to be a plain PEM file")
    cause = "cryptography cannot read the key. Save it as a plain PEM file"
    if ciphers.is_encrypted(key):
        cause = ciphers.why_it_stays_locked(key, password)
    new_password = os.urandom(32).hex().encode()
    encrypted = pkcs12.encrypted_anew(pem, password, new_password, cause)
    return temporary_file(encrypted, stack), new_password
