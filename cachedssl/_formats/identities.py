"""A client's certificates and its key, as PEM for OpenSSL."""

from __future__ import annotations

from typing import Iterator

from . import blocks, convert, der, loose, pkcs12
from .convert import CERTIFICATE, Unreadable

_MAX_CERTIFICATES = 1000  # Far more than fit in a handshake.
_KEYSTORE = (
    "it is a Java keystore. Convert it: keytool -importkeystore -srckeystore {file} "
    "-destkeystore client.p12 -deststoretype PKCS12"
)
# AES and triple DES, as a PEM header and as PKCS#8 name them. Every OpenSSL has these.
_COMMON_CIPHERS = (b"DEK-Info: AES", b"DEK-Info: DES-EDE3", b"\x65\x03\x04\x01", b"\x0d\x03\x07")
_OLD_CIPHER = (
    "the key has a cipher that OpenSSL 3 may lack, such as DES, RC2 or RC4. If the password is "
    "right, convert it: openssl pkey -provider legacy -provider default -in {file} -aes256 "
    "-out key.pem"
)


def to_pem(data: bytes, password: bytes | None, must_hold_the_key: bool) -> bytes:
    """Every block that is not commented out. The one key says which certificate is meant.

    Plain PEM stays first and as it is, so that it is the identity that it would be as a `cert=`
    path.
    """
    convert.require_few_blocks(data)
    text = data
    if not is_plain(data):
        text = convert.decoded(data)
        kind = convert.kind_of(text)
        if kind == convert.KEYSTORE:
            raise Unreadable(_KEYSTORE)
        if kind == convert.PKCS12:
            return pkcs12.to_pem(text, password)
        if kind is not None:
            return convert.from_der(text)
        text = convert.with_plain_lines(text)
        if is_plain(text):
            convert.refuse_block_comments(text)
    plain = text if is_plain(text) else b""
    text = loose.unescaped(text)
    found = loose.blocks_in(text)
    if not plain:
        convert.commented_remains(loose.without(text, found), may_have_base64=True)
    live = [block for block in found if block.is_live]
    others = []
    for block in live:
        if block.label.endswith(("CERTIFICATE", convert.PKCS7)):
            convert.require_whole(text, block)
            others.append(block.as_pem())
    if must_hold_the_key and not blocks.first(plain, "PRIVATE KEY"):
        others += _only_key(text, live)
    if not plain and not others:
        return text  # What it has instead goes into the error.
    return convert.with_pkcs7_opened(b"\n".join([plain, *others]))


def is_plain(data: bytes) -> bool:
    """Whether OpenSSL sees blocks in it, and can read each of them."""
    if blocks.first(data, "") is None:
        return False
    return all(map(convert.is_intact, blocks.taken_from(data)))


def _only_key(text: bytes, live: list[loose.Block]) -> list[bytes]:
    keys = {block.as_pem(): block for block in live if block.label.endswith("PRIVATE KEY")}
    if len(keys) > 1:
        first, second = (blocks.line_at(text, block.start) for block in list(keys.values())[:2])
        cause = f"it holds several private keys, at line {first} and at line {second}"
        raise Unreadable(f"{cause}. Pass just one, with its certificate")
    return list(keys)


def chains(pem: bytes) -> Iterator[bytes]:
    """PEM with each certificate as the leaf in turn: the first, then those that issued nothing."""
    names = _names_in(pem)
    if not names:
        raise _lacks(pem, "certificate")
    convert.refuse_mixed_encodings(pem, pem)
    text = loose.unescaped(pem)
    line = blocks.first_skipped_line(loose.without(text, loose.blocks_in(text)))
    if line is not None:
        cause = f"line {line} has a certificate or key that is not PEM"
        raise Unreadable(f"{cause}. Convert or remove it")
    first, *others = names
    issuers = {issuer for issuer, _ in names.values()}
    others.sort(key=lambda certificate: names[certificate][1] in issuers)
    for leaf in (first, *others):
        yield b"".join(convert.pem_of(CERTIFICATE, each) for each in _from_leaf(leaf, names))


def _lacks(text: bytes, role: str) -> Unreadable:
    if f"{role.upper()}-----".encode() in text:
        return Unreadable(f"its {role} is commented out or damaged. Save it as plain PEM")
    if convert.BASE64_OF_BEGIN in text:
        fix = "Pass the values for the certificate and the key alone, encoded once"
        return Unreadable(f"it holds no PEM {role}, but has PEM in base64. {fix}")
    return Unreadable(f"it holds no PEM {role}. Pass both the certificate and its key")


def _names_in(pem: bytes) -> dict[bytes, tuple[bytes, bytes]]:
    """Each certificate as DER, without any trust settings, and its issuer and subject."""
    names = {}
    for block in blocks.taken_from(pem):
        if block.label.endswith(CERTIFICATE):
            convert.require_whole(pem, block)
            try:
                certificate = next(der.elements(blocks.from_base64(block.body))).whole
                _, issuer, _, subject, _ = der.sequences(certificate)
            except (ValueError, StopIteration):
                raise Unreadable("a CERTIFICATE block is damaged, or holds other data") from None
            names[certificate] = issuer, subject
        if len(names) > _MAX_CERTIFICATES:
            raise Unreadable("it has far more certificates than a chain. Keep only the client's")
    return names


def _from_leaf(leaf: bytes, names: dict[bytes, tuple[bytes, bytes]]) -> list[bytes]:
    """Each certificate is followed by its issuer, as TLS 1.2 asks. Any others come last."""
    by_subject = {subject: certificate for certificate, (_, subject) in reversed(names.items())}
    chain: dict[bytes, None] = {}
    following: bytes | None = leaf
    while following is not None and following not in chain:
        chain[following] = None
        issuer, _ = names[following]
        following = by_subject.get(issuer)
    return list({**chain, **names})


def private_key(pem: bytes) -> blocks.Block:
    """The first one, as OpenSSL has it."""
    key = blocks.first(pem, "PRIVATE KEY") or blocks.first(pem, "PKCS#11 PROVIDER URI")
    if key is None:
        convert.refuse_mixed_encodings(pem, pem)
        raise _lacks(pem, "private key")
    if key.label == "OPENSSH PRIVATE KEY":
        raise Unreadable("it is an OpenSSH key. Convert a copy: ssh-keygen -p -m PKCS8 -f COPY")
    convert.require_whole(pem, key)
    return key


def why_refused(key: blocks.Block, password: bytes | None) -> str:
    """OpenSSL gives the same error for each of these."""
    if not key.is_encrypted:
        return "the key is damaged, or of a kind that cannot be used here. Export it again, as PEM"
    if not password:
        return "the private key is encrypted. Give ClientCert its password="
    start = key.body[:60] + blocks.from_base64(key.body)[:140]
    if any(cipher in start for cipher in _COMMON_CIPHERS):
        return "the password is wrong, or the key is damaged"
    return _OLD_CIPHER
