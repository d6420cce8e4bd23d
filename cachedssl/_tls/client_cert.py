"""Loads a ClientCert in whatever form it came, and says why OpenSSL refused an identity."""

from __future__ import annotations

import errno
import os
import re
import ssl
from contextlib import ExitStack
from itertools import islice
from typing import ContextManager, NoReturn

from .._errors import BadFile, TooWeak
from .._formats import blocks, identities, pkcs12
from .._formats.convert import Unreadable
from .files import MAX_BYTES, Files, is_refusal
from .memory import path_to, path_to_public, temporary_file
from .repaired import blaming, name_of
from .settings import Identity

_MAX_LEAVES_TRIED = 10  # Each try may derive a key from the password.
_MAX_PASSWORD_BYTES = 1024  # OpenSSL's limit.
_MISMATCH = re.compile(r"KEY_VALUES_MISMATCH|KEY_TYPE_MISMATCH|NO_CERTIFICATE_ASSIGNED")
_TOO_WEAK = re.compile(r"(?i)too.(small|weak)")


class _Part:
    """The certificates or the key, as given. Neither its repr nor its errors show the data."""

    def __init__(self, identity: Identity, role: str, files: Files) -> None:
        self.role = role
        if role == "private key" and identity.key is not None:
            self.source = identity.key
            self.argument = "ClientCert's key"
        else:
            self.source = identity.cert
            self.argument = "ClientCert's cert"
        self.name = name_of(self.source, self.argument)
        if isinstance(self.source, str):
            self.data = files[self.source].read()
        else:
            self.data = self.source

    def blamed(self) -> ContextManager[None]:
        return blaming(self.source, self.argument, f"a client {self.role}")


class Material:
    """An identity, as PEM. Raises BadFile for any fault that can be seen without OpenSSL."""

    def __init__(self, identity: Identity, files: Files) -> None:
        self._identity = identity
        self._files = files
        self._cert = _Part(identity, "certificate", files)
        self._key = _Part(identity, "private key", files)
        with self._cert.blamed():
            pem = self._read(self._cert)
            self._chains = list(islice(identities.chains(pem), _MAX_LEAVES_TRIED + 1))
        with self._key.blamed():
            if identity.key is not None or not identity.is_any_format:
                pem = self._read(self._key)
            self._block = identities.private_key(pem)

    def _read(self, part: _Part) -> bytes:
        if len(part.data) > MAX_BYTES:
            raise Unreadable("it is over 16 MiB")
        must_hold_the_key = part is self._key or self._identity.key is None
        pem = identities.to_pem(part.data, self._identity.password, must_hold_the_key)
        if self._identity.is_any_format:
            return pem
        # A plain `cert=` goes to OpenSSL as it is, so what only a conversion finds is of no use.
        label = part.role.upper()
        is_seen_by_openssl = identities.is_plain(part.data) and blocks.first(part.data, label)
        if blocks.first(pem, label) and not is_seen_by_openssl:
            raise Unreadable("it is not plain PEM. Pass it as cert=cachedssl.ClientCert(...)")
        return pem

    def load_into(self, context: ssl.SSLContext) -> bytes:
        """Returns the certificates as PEM. The leaf is the one that fits the key."""
        errors = []
        for chain in self._chains[:_MAX_LEAVES_TRIED]:
            try:
                with ExitStack() as stack, self._key.blamed():
                    chain_path = path_to_public(chain, stack)
                    key_path, password = self._key_file(stack)
                    context.load_cert_chain(chain_path, key_path, password)
                return chain
            except OSError as error:
                if not is_refusal(error):
                    raise
                errors.append(error)
                # From a pipe, Python loses OpenSSL's own reason, which may have been a mismatch.
                if not _MISMATCH.search(str(error)) and error.errno != errno.ESPIPE:
                    break
        self.explain(errors[-1])

    def _key_file(self, stack: ExitStack) -> tuple[str, bytes]:
        """A path and a password. With no password at all, OpenSSL would prompt on the terminal."""
        key = self._block
        source = self._key.source
        password = self._identity.password if key.is_encrypted else None
        if password and len(password) > _MAX_PASSWORD_BYTES:
            raise Unreadable(f"OpenSSL takes no password of over {_MAX_PASSWORD_BYTES} bytes")
        path = path_to(key.text + b"\n", stack)
        if path is None and isinstance(source, str) and key == blocks.first(self._key.data, "KEY"):
            path = self._files[source].name_to_load()  # OpenSSL finds that very key in the file.
        if path is not None:
            return path, password or b""
        # The key has to pass through a disk, and does so under a password that nobody keeps.
        new_password = os.urandom(32).hex().encode()
        why_refused = identities.why_refused(key, password)
        encrypted = pkcs12.encrypted_anew(key, password, new_password, why_refused)
        return temporary_file(encrypted, stack), new_password

    def explain(self, error: OSError) -> NoReturn:
        """Raise the cause of OpenSSL's refusal."""
        cert = self._cert.name
        key = self._key.name
        if _TOO_WEAK.search(str(error)):
            cause = "its key or signature is too weak for OpenSSL's security level"
            fix = "Replace it, or set a lower SECLEVEL in configure="
            raise TooWeak(f"Cannot use {cert}: {cause}. {fix}.", cert) from None
        which = "the certificate"
        if len(self._chains) > _MAX_LEAVES_TRIED:
            which = f"the {_MAX_LEAVES_TRIED} likeliest certificates"
        if _MISMATCH.search(str(error)):
            cause = f"The key in {key} does not match {which} in {cert}"
            raise BadFile(f"{cause}. Use the key that it was issued for.", cert, key) from None
        cause = identities.why_refused(self._block, self._identity.password)
        if error.errno == errno.ESPIPE:
            cause = f"either it does not match {which} in {cert}, or {cause}"
        with self._key.blamed():
            raise Unreadable(cause)
