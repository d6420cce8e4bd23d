"""All that needs the optional cryptography package: reading PKCS#12, and encrypting a key."""

from __future__ import annotations

from contextlib import contextmanager
from types import ModuleType
from typing import Iterator

from . import blocks, der
from .convert import CERTIFICATE, Unreadable, pem_of

_RSA_PSS = b"\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x01\x0a"  # Its object identifier, as DER.
_CONVERT = "For an old cipher, add -legacy. Convert it: openssl pkcs12 -in {file} -out client.pem"
# Besides its own exceptions, cryptography raises these for bad data. Which one varies by version.
_BAD_DATA_ERRORS = (ValueError, TypeError, AssertionError, OverflowError, Warning)


def to_pem(data: bytes, password: bytes | None) -> bytes:
    """The certificates, leaf first, and then the key without its encryption."""
    if password and not _is_usable_password(password):
        raise Unreadable(f"its password has a null byte, or is not UTF-8. {_CONVERT}")
    cause = f"cryptography cannot parse its PKCS#12 data, which may be damaged. {_CONVERT}"
    serialization = _import_serialization(needed_for="PKCS#12")
    with _bad_data_reported_as(cause):
        try:
            key, leaf, chain = serialization.pkcs12.load_key_and_certificates(data, password)
        except ValueError as error:
            if "password" not in str(error):
                raise
            problem = "the password is wrong" if password else "it needs a password"
            raise Unreadable(f"{problem}, or cryptography cannot decrypt it. {_CONVERT}") from None

        if leaf is not None:
            chain = [leaf, *chain]
        certificates = [each.public_bytes(serialization.Encoding.DER) for each in chain]
        pem = b"".join(pem_of(CERTIFICATE, certificate) for certificate in certificates)
        if key is None:
            return pem
        plain_key = key.private_bytes(
            serialization.Encoding.DER,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        return pem + pem_of("PRIVATE KEY", _with_rsa_pss_restored(plain_key, certificates))


def _is_usable_password(password: bytes) -> bool:
    """cryptography takes only UTF-8 without a null byte."""
    try:
        password.decode()
    except UnicodeDecodeError:
        return False
    return b"\0" not in password


def _with_rsa_pss_restored(key: bytes, certificates: list[bytes]) -> bytes:
    """If the key belongs to an RSA-PSS certificate, this gives it that certificate's algorithm.

    cryptography turns an RSA-PSS key into a plain RSA key, and OpenSSL then says that the key does
    not match its certificate.
    """
    version, _algorithm, secret = der.children(key, 3)
    for certificate in certificates:
        public_key_info = der.sequence_fields(certificate)[-1]
        algorithm, public_key = der.children(public_key_info, 2)
        part_of_modulus = public_key.content[-64:-16]  # The private key holds the modulus too.
        if _RSA_PSS in algorithm.content and part_of_modulus in secret.content:
            return der.encode(der.SEQUENCE, version.whole + algorithm.whole + secret.whole)
    return key


def encrypted_anew(key: blocks.Block, password: bytes | None, new: bytes, cause: str) -> bytes:
    """The key as PEM, under the password `new`. `cause` is what to say if the key does not open."""
    if _RSA_PSS in blocks.from_base64(key.body):
        raise Unreadable("on this system, an RSA-PSS key has to be a plain PEM file")
    serialization = _import_serialization(
        needed_for="on this system, a key that is held in memory or has to be converted"
    )
    with _bad_data_reported_as(cause):
        loaded = serialization.load_pem_private_key(key.text, password)
        encrypted = loaded.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.BestAvailableEncryption(new),
        )
        return bytes(encrypted)


def _import_serialization(needed_for: str) -> ModuleType:
    try:
        import cryptography.hazmat.primitives.serialization.pkcs12
    except ImportError:
        fix = 'Install the extra cachedssl[pkcs12]: pip install ".[pkcs12]" in a clone'
        raise Unreadable(f"{needed_for} needs the cryptography package. {fix}") from None
    return cryptography.hazmat.primitives.serialization


@contextmanager
def _bad_data_reported_as(cause: str) -> Iterator[None]:
    """Turns cryptography's errors into Unreadable. Others, such as a signal handler's, pass."""
    try:
        yield
    except BaseException as error:  # A panic in its Rust code, from pyo3, is no Exception.
        is_its_own = type(error).__module__.startswith(("cryptography", "pyo3"))
        if is_its_own or isinstance(error, _BAD_DATA_ERRORS):
            raise Unreadable(cause) from None
        raise
