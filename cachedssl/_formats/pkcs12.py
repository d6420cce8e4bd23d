"""All that needs the optional cryptography package: PKCS#12, and encrypting a key."""

from __future__ import annotations

from contextlib import contextmanager
from typing import Any, Iterator

from . import der
from .pem import CONVERT_PKCS12, Unreadable
from .reader import CERTIFICATE, Item

_RSA, _RSA_PSS = "1.2.840.113549.1.1.1", "1.2.840.113549.1.1.10"
_CONVERT = f"{CONVERT_PKCS12} -out client.pem"
_PLACE = "its PKCS#12 data"


def items_in(data: bytes, password: bytes | None) -> list[Item]:
    serialization = _import_serialization("PKCS#12")
    _require_usable(password or b"")
    cause = f"cryptography cannot parse its PKCS#12 data, which may be damaged. {_CONVERT}"
    with _translated(cause):
        try:
            key, leaf, chain = serialization.pkcs12.load_key_and_certificates(data, password)
        except ValueError as error:
            if "password" not in str(error):
                raise
            wrong = "the password is wrong" if password else "it needs a password"
            raise Unreadable(f"{wrong}, or cryptography cannot decrypt it. {_CONVERT}") from None
    with _translated("cryptography cannot export what it holds. " + _CONVERT):
        encoding = serialization.Encoding.DER
        certificates = [each.public_bytes(encoding) for each in (leaf, *chain) if each is not None]
        items = [Item(CERTIFICATE, certificate, _PLACE) for certificate in certificates]
        if key is not None:
            form = serialization.PrivateFormat.PKCS8
            plain = key.private_bytes(encoding, form, serialization.NoEncryption())
            plain = _as_its_certificate_has_it(plain, certificates)
            items.append(Item("PRIVATE KEY", plain, _PLACE))
    return items


def encrypted_anew(key: bytes, password: bytes | None, new_password: bytes, cause: str) -> bytes:
    """PEM to PEM. `cause` is what to say if the key does not open."""
    what = "on this system, a key that is held in memory or has to be converted"
    serialization = _import_serialization(what)
    with _translated(cause):
        loaded = serialization.load_pem_private_key(key, password)
        encryption = serialization.BestAvailableEncryption(new_password)
        form = serialization.PrivateFormat.PKCS8
        encrypted: bytes = loaded.private_bytes(serialization.Encoding.PEM, form, encryption)
    return encrypted


def is_rsa_pss_key(key: Item) -> bool:
    try:
        return _name_of(der.children(key.data, 2)[1]) == _RSA_PSS
    except (ValueError, IndexError):
        return False


def _as_its_certificate_has_it(key: bytes, certificates: list[bytes]) -> bytes:
    """cryptography turns an RSA-PSS key into a plain RSA key, which OpenSSL takes for another."""
    version, algorithm, secret = der.children(key, 3)
    if _name_of(algorithm) != _RSA:
        return key
    _, modulus = der.children(secret.content, 2)
    for certificate in certificates:
        algorithm = der.key_algorithm(certificate)
        if _name_of(algorithm) == _RSA_PSS and modulus.whole in certificate:
            return der.encode(der.SEQUENCE, version.whole + algorithm.whole + secret.whole)
    return key


def _name_of(algorithm: der.Element) -> str:
    (name,) = der.children(algorithm.whole, 1)
    return der.dotted(name)


def _require_usable(password: bytes) -> None:
    if b"\0" in password:  # Some versions panic.
        raise Unreadable("a PKCS#12 password cannot hold a null byte")
    if password.decode(errors="replace").encode() != password:
        raise Unreadable(f"its password is not UTF-8, which cryptography needs. {_CONVERT}")


@contextmanager
def _translated(cause: str) -> Iterator[None]:
    """cryptography's exceptions vary with its version. Any other, such as a signal's, passes."""
    try:
        yield
    except BaseException as error:
        is_its_own = type(error).__module__.startswith(("cryptography", "pyo3"))
        if is_its_own or isinstance(error, (ValueError, TypeError, AssertionError, OverflowError)):
            raise Unreadable(cause) from None
        if isinstance(error, Warning):  # The program has turned warnings into errors.
            raise Unreadable(f"cryptography warns about its encoding. {_CONVERT}") from None
        raise


def _import_serialization(what: str) -> Any:
    try:
        import cryptography.hazmat.primitives.serialization.pkcs12
    except ImportError:
        extra = 'Install the extra cachedssl[pkcs12]: pip install ".[pkcs12]" in a clone'
        raise Unreadable(f"{what} needs the cryptography package. {extra}") from None
    return cryptography.hazmat.primitives.serialization
