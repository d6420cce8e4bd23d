"""All that needs the optional cryptography package: PKCS#12, and encrypting a key."""

from __future__ import annotations

from contextlib import contextmanager
from typing import Any, Iterator

from . import blocks, der
from .convert import CERTIFICATE, Unreadable, pem_of

_RSA_PSS = b"\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x01\x0a"
_CONVERT = "For an old cipher, add -legacy. Convert it: openssl pkcs12 -in {file} -out client.pem"


def to_pem(data: bytes, password: bytes | None) -> bytes:
    if password and (b"\0" in password or password.decode(errors="replace").encode() != password):
        raise Unreadable(f"its password has a null byte, or is not UTF-8. {_CONVERT}")
    cause = f"cryptography cannot parse its PKCS#12 data, which may be damaged. {_CONVERT}"
    with _cryptography("PKCS#12", cause) as serialization:
        try:
            key, leaf, chain = serialization.pkcs12.load_key_and_certificates(data, password)
        except ValueError as error:
            if "password" not in str(error):
                raise
            wrong = "the password is wrong" if password else "it needs a password"
            raise Unreadable(f"{wrong}, or cryptography cannot decrypt it. {_CONVERT}") from None
        encoding, form = serialization.Encoding.DER, serialization.PrivateFormat.PKCS8
        certificates = [each.public_bytes(encoding) for each in (leaf, *chain) if each is not None]
        pem = b"".join(pem_of(CERTIFICATE, certificate) for certificate in certificates)
        if key is None:
            return pem
        plain = key.private_bytes(encoding, form, serialization.NoEncryption())
        return pem + pem_of("PRIVATE KEY", _as_its_certificate_has_it(plain, certificates))


def _as_its_certificate_has_it(key: bytes, certificates: list[bytes]) -> bytes:
    """cryptography turns an RSA-PSS key into a plain RSA key, which OpenSSL takes for another."""
    version, _, secret = der.children(key, 3)
    for certificate in certificates:
        algorithm, public_key = der.children(der.sequences(certificate)[-1], 2)
        if _RSA_PSS in algorithm.content and public_key.content[-64:-16] in secret.content:
            return der.encode(der.SEQUENCE, version.whole + algorithm.whole + secret.whole)
    return key


def encrypted_anew(key: blocks.Block, password: bytes | None, new: bytes, cause: str) -> bytes:
    """`cause` is what to say if the key does not open."""
    if _RSA_PSS in blocks.from_base64(key.body):
        raise Unreadable("on this system, an RSA-PSS key has to be a plain PEM file")
    what = "on this system, a key that is held in memory or has to be converted"
    with _cryptography(what, cause) as serialization:
        loaded = serialization.load_pem_private_key(key.text, password)
        form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
        return bytes(loaded.private_bytes(*form, serialization.BestAvailableEncryption(new)))


@contextmanager
def _cryptography(what: str, cause: str) -> Iterator[Any]:
    """Its exceptions vary with its version. Any other, such as a signal handler's, passes."""
    try:
        import cryptography.hazmat.primitives.serialization.pkcs12
    except ImportError:
        extra = 'Install the extra cachedssl[pkcs12]: pip install ".[pkcs12]" in a clone'
        raise Unreadable(f"{what} needs the cryptography package. {extra}") from None
    try:
        yield cryptography.hazmat.primitives.serialization
    except BaseException as error:
        usual = ValueError, TypeError, AssertionError, OverflowError, Warning
        if isinstance(error, usual) or type(error).__module__.startswith(("cryptography", "pyo3")):
            raise Unreadable(cause) from None
        raise
