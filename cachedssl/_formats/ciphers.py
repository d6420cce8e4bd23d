"""Why might an encrypted key not open?"""

from __future__ import annotations

from . import der
from .reader import Item

_PBES2 = "1.2.840.113549.1.5.13"
_AES_ARC = "2.16.840.1.101.3.4.1."
_NAMES = {
    **{f"1.2.840.113549.1.5.{number}": "DES" for number in (1, 3, 10)},
    **{f"1.2.840.113549.1.5.{number}": "RC2" for number in (4, 6, 11)},
    **{f"1.2.840.113549.1.12.1.{number}": "RC4" for number in (1, 2)},
    **{f"1.2.840.113549.1.12.1.{number}": "DES-EDE3" for number in (3, 4)},
    **{f"1.2.840.113549.1.12.1.{number}": "RC2" for number in (5, 6)},
    "1.2.840.113549.3.2": "RC2",
    "1.2.840.113549.3.4": "RC4",
    "1.2.840.113549.3.7": "DES-EDE3",
    "1.3.14.3.2.7": "DES",
}
_ALWAYS_AVAILABLE = ("AES", "DES-EDE")
_LEGACY = ("DES", "RC2", "RC4", "BF", "CAST5", "IDEA", "SEED")
_CONVERT = "openssl pkey -provider legacy -provider default -in {file} -aes256 -out key.pem"


def is_encrypted(key: Item) -> bool:
    return key.encryption is not None or key.label == "ENCRYPTED PRIVATE KEY"


def why_it_stays_locked(key: Item, password: bytes | None) -> str:
    if not password:
        return "the private key is encrypted. Give ClientCert its password="
    try:
        cipher = _cipher_of(key)
    except ValueError:
        return f"the key at {key.place} is damaged. Copy it again"
    if cipher.startswith(_ALWAYS_AVAILABLE):
        return "the password is wrong, or the key is damaged"
    if cipher.startswith(_LEGACY):
        return (
            f"the key is encrypted with {cipher}, which OpenSSL 3 leaves out by default. "
            f"If the password is right, convert it: {_CONVERT}"
        )
    return (
        f"OpenSSL lacks the key's cipher, {cipher}, or the password does not fit. "
        f"To convert it: {_CONVERT}"
    )


def _cipher_of(key: Item) -> str:
    if key.encryption is not None:
        return key.encryption[0].upper()
    (algorithm,) = der.children(key.data, 1)
    scheme, parameters = der.children(algorithm.whole, 2)
    number = der.dotted(scheme)
    if number == _PBES2:
        _, encryption = der.children(parameters.whole, 2)
        (cipher,) = der.children(encryption.whole, 1)
        number = der.dotted(cipher)
    return "AES" if number.startswith(_AES_ARC) else _NAMES.get(number, number)
