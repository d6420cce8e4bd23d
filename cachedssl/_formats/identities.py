"""A client's certificates and its key, out of what the reader found."""

from __future__ import annotations

import re
from typing import Iterator

from . import der, pkcs12, reader
from .pem import Unreadable
from .reader import CERTIFICATE, KEYSTORE, PKCS12, Contents, Item

_MAX_CERTIFICATES = 1000  # Far more than fit in a handshake.
_MAX_JSON_BYTES = 1024 * 1024
_JSON_STRING = re.compile(r'"(?:[^"\\\n]+|\\.)*"?')
_KEY_LABELS = ("PRIVATE KEY", "PKCS#11 PROVIDER URI")
_KEYSTORE = (
    "it is a Java keystore. Convert it: keytool -importkeystore -srckeystore {file} "
    "-destkeystore client.p12 -deststoretype PKCS12"
)
_OPENSSH = "it is an OpenSSH key. Convert a copy of it: ssh-keygen -p -m PKCS8 -f COPY"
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


def read(data: bytes, password: bytes | None) -> Contents:
    """The leaf and the key that OpenSSL would take come first, so that a repair never replaces
    them, for example with an old pair that was indented to turn it off.
    """
    contents = reader.read(data)
    if contents.text.lstrip().startswith("{") and len(data) < _MAX_JSON_BYTES:
        data = _JSON_STRING.sub(_kept_if_pem, contents.text).encode("latin-1")
        contents = reader.read(data)
    for item in contents.items:
        if item.label == KEYSTORE:
            raise Unreadable(_KEYSTORE)
        if item.label == PKCS12 and not item.fault:
            return contents._replace(items=pkcs12.items_in(item.data, password))
    return contents._replace(items=reader.openssls_identity(data) + contents.items)


def _kept_if_pem(string: re.Match[str]) -> str:
    """A JSON secret has other fields too, which would pass for comments or for damaged blocks."""
    return string[0] if "-----" in string[0] or reader.ENCODED_BEGIN in string[0] else '""'


def certificates(contents: Contents) -> list[Item]:
    """All of them: a part of the chain is never dropped silently."""
    if contents.unread:
        raise Unreadable(contents.unread)
    found = []
    for item in contents.items:
        if not item.label.endswith(CERTIFICATE):
            continue
        if item.fault:
            raise Unreadable(item.fault)
        found.append(item._replace(data=der.first_sequence(item.data)))  # Not its trust settings.
    if not found:
        raise Unreadable(_lacks(contents, "certificate"))
    if len(found) > _MAX_CERTIFICATES:
        raise Unreadable("it has far more certificates than a chain. Keep only the client's")
    return found


def private_key(contents: Contents) -> Item:
    """The first one, as OpenSSL has it."""
    for item in contents.items:
        if not item.label.endswith(_KEY_LABELS):
            continue
        if item.fault:
            raise Unreadable(item.fault)
        if item.label == "OPENSSH PRIVATE KEY":
            raise Unreadable(_OPENSSH)
        return item
    raise Unreadable(contents.unread or _lacks(contents, "private key"))


def _lacks(contents: Contents, what: str) -> str:
    if contents.form == "PEM":
        what = f"PEM {what}"
    return contents.encoded_pem or f"it holds no {what}. Pass both the certificate and its key"


def key_as_pem(key: Item) -> bytes:
    if key.encryption is None:
        return der.to_pem(key.label, key.data)
    headers = "\nProc-Type: 4,ENCRYPTED\nDEK-Info: {},{}\n".format(*key.encryption)
    return der.to_pem(key.label, key.data, headers)


def chains(items: list[Item]) -> Iterator[bytes]:
    """PEM with each certificate as the leaf in turn: the first, then those that issued nothing."""
    names: dict[bytes, tuple[bytes, bytes]] = {}
    for item in items:
        try:
            names[item.data] = der.issuer_and_subject(item.data)
        except ValueError:
            raise Unreadable(f"the certificate at {item.place} is damaged. Copy it again") from None
    issuers = {issuer for issuer, _ in names.values()}
    first, *rest = names
    rest.sort(key=lambda certificate: names[certificate][1] in issuers)
    for leaf in (first, *rest):
        yield b"".join(der.to_pem(CERTIFICATE, each) for each in _from_leaf(leaf, names))


def _from_leaf(leaf: bytes, names: dict[bytes, tuple[bytes, bytes]]) -> list[bytes]:
    """Each certificate is followed by its issuer, as TLS 1.2 asks. Any others come last."""
    by_subject = {}
    for certificate, (_, subject) in reversed(list(names.items())):
        by_subject[subject] = certificate
    chain: dict[bytes, None] = {}
    following: bytes | None = leaf
    while following is not None and following not in chain:
        chain[following] = None
        issuer, _ = names[following]
        following = by_subject.get(issuer)
    return [*chain, *(certificate for certificate in names if certificate not in chain)]


def is_encrypted(key: Item) -> bool:
    return key.encryption is not None or key.label == "ENCRYPTED PRIVATE KEY"


def why_it_stays_locked(key: Item, password: bytes | None) -> str | None:
    if not is_encrypted(key):
        return None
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
