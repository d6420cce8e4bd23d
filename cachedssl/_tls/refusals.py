"""Says why OpenSSL refused an identity. It gives a cause only when that is known."""

from __future__ import annotations

import errno
import re
import ssl

from .._errors import BadFile, TooWeak
from .._formats import ciphers, der, identities, reader
from .._formats.pem import Unreadable
from .files import Files
from .parts import Part, parts_of, read_contents
from .settings import Identity

_MISMATCH = re.compile(r"KEY_VALUES_MISMATCH|KEY_TYPE_MISMATCH|NO_CERTIFICATE_ASSIGNED")
_TOO_WEAK = re.compile(r"(?i)too.(small|weak)")


def may_be_a_mismatch(error: OSError) -> bool:
    """From a pipe, Python loses OpenSSL's own reason."""
    return bool(_MISMATCH.search(str(error))) or error.errno == errno.ESPIPE


def mismatch(cert: Part, key: Part, certificates: str = "the certificate") -> BadFile:
    return BadFile(
        f"The key in {key.name} does not match {certificates} in {cert.name}. "
        "Use the key that the certificate was issued for.",
        cert.name,
        key.name,
    )


def explain(cert: Part, key: Part, password: bytes | None, error: OSError) -> BadFile:
    if _TOO_WEAK.search(str(error)):
        return TooWeak(
            f"Cannot use {cert.name}: its key or signature is too weak for OpenSSL's security "
            "level. Replace it, or set a lower SECLEVEL in configure=.",
            cert.name,
        )
    if _MISMATCH.search(str(error)):
        return mismatch(cert, key)
    with cert.blamed("certificate"):
        _require_valid(identities.certificates(cert.contents))
    with key.blamed("private key"):
        item = identities.private_key(key.contents)
    if ciphers.is_encrypted(item):
        cause = ciphers.why_it_stays_locked(item, password)
    else:
        cause = f"OpenSSL refuses the key at {item.place} ({error}). Export it again, as PEM"
    if error.errno == errno.ESPIPE:
        cause = f"either it does not match the certificate in {cert.name}, or {cause}"
    return key.error("private key", Unreadable(cause))


def _require_valid(certificates: list[reader.Item]) -> None:
    scratch = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    for item in certificates:
        try:
            scratch.load_verify_locations(cadata=der.to_pem(reader.CERTIFICATE, item.data).decode())
        except ssl.SSLError:
            cause = f"OpenSSL finds no valid certificate at {item.place}. Export it again, as PEM"
            raise Unreadable(cause) from None


def explain_plain_files(identity: Identity, files: Files, error: OSError) -> BadFile:
    """For `cert=` paths, which OpenSSL has read as they are."""
    cert, key = parts_of(identity, files)
    for part, role in ((cert, "certificate"), (key, "private key")):
        with part.blamed(role):
            _require_plain_pem(part.data, role.upper())
    read_contents(cert, key, identity.password)
    return explain(cert, key, identity.password, error)


def _require_plain_pem(data: bytes, label: str) -> None:
    if re.search(rb"(?m)^(\xef\xbb\xbf)?-----BEGIN [A-Z0-9 ]*%s-----\s*$" % label.encode(), data):
        return
    contents = reader.read(data)
    if any(item.label.endswith((label, reader.PKCS12)) for item in contents.items):
        form = "not plain PEM" if contents.form == "PEM" else contents.form
        raise Unreadable(f"it is {form}. Pass it as cert=cachedssl.ClientCert(...)")
