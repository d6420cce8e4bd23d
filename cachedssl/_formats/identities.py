"""A client's certificates and its key, as PEM for OpenSSL."""

from __future__ import annotations

from typing import Iterator, NamedTuple

from . import blocks, convert, der, loose, pkcs12
from .convert import CERTIFICATE, Unreadable

_MAX_CERTIFICATES = 1000  # Far more than fit in a handshake.
_KEYSTORE = (
    "it is a Java keystore. Convert it: keytool -importkeystore -srckeystore {file} "
    "-destkeystore client.p12 -deststoretype PKCS12"
)
# The ciphers that every OpenSSL has.
_COMMON_CIPHERS = (
    b"DEK-Info: AES",  # AES, in a PEM header.
    b"DEK-Info: DES-EDE3",  # Triple DES, in a PEM header.
    b"\x65\x03\x04\x01",  # AES, in an object identifier of PKCS#8.
    b"\x0d\x03\x07",  # Triple DES, in an object identifier of PKCS#8.
)
_OLD_CIPHER = (
    "the key has a cipher that OpenSSL 3 may lack, such as DES, RC2 or RC4. If the password is "
    "right, convert it: openssl pkey -provider legacy -provider default -in {file} -aes256 "
    "-out key.pem"
)


class _Names(NamedTuple):
    """The two names in a certificate, as DER."""

    issuer: bytes
    subject: bytes


def to_pem(data: bytes, password: bytes | None, must_hold_the_key: bool) -> bytes:
    """PEM with every certificate that is not commented out, and with the key if it is asked for.

    Unlike a CA file, it may have certificates in several places. The key says which is the leaf.
    """
    convert.require_few_blocks(data)
    if is_plain(data):
        return _collect_blocks(data, loose.unescaped(data), must_hold_the_key)

    data = convert.decoded(data)
    kind = convert.kind_of(data)
    if kind == convert.KEYSTORE:
        raise Unreadable(_KEYSTORE)
    if kind == convert.PKCS12:
        return pkcs12.to_pem(data, password)
    if kind is not None:
        return convert.from_der(data)

    data = convert.with_plain_lines(data)
    plain = b""
    if is_plain(data):
        convert.refuse_block_comments(data)
        plain = data
    data = loose.unescaped(data)
    return _collect_blocks(plain, data, must_hold_the_key)


def _collect_blocks(plain: bytes, text: bytes, must_hold_the_key: bool) -> bytes:
    """`plain`, and after it the blocks that loose.py finds in the unescaped `text`.

    `plain` is the file if that is plain PEM, and is empty otherwise. It stays first and unchanged,
    so that the file gives the same identity as it would as a `cert=` path.
    """
    found = loose.blocks_in(text)
    if not plain:
        convert.require_fragments_in_comments(loose.without(text, found), only_broken_blocks=True)
    live = [block for block in found if block.is_live]
    added = _certificates_among(live, text)
    if must_hold_the_key and blocks.first(plain, "PRIVATE KEY") is None:
        added += _at_most_one_key_among(live, text)
    if not plain and not added:
        return text  # chains() or private_key() will refuse this, and say what it holds instead.
    return convert.with_pkcs7_opened(b"\n".join([plain, *added]))


def is_plain(data: bytes) -> bool:
    """Whether OpenSSL sees blocks in it, and can read each of them."""
    has_blocks = False
    for block in blocks.taken_from(data):
        if not convert.is_intact(block):
            return False
        has_blocks = True
    return has_blocks


def _certificates_among(live: list[loose.Block], text: bytes) -> list[bytes]:
    certificates = []
    for block in live:
        if block.label.endswith((CERTIFICATE, convert.PKCS7)):
            convert.require_whole(text, block)
            certificates.append(block.as_pem())
    return certificates


def _at_most_one_key_among(live: list[loose.Block], text: bytes) -> list[bytes]:
    """Copies of one key count as one. Raises if there are different keys."""
    positions = {}  # Of each key, by its PEM.
    for block in live:
        if block.label.endswith("PRIVATE KEY"):
            positions[block.as_pem()] = block.start
    if len(positions) > 1:
        first, second, *_ = positions.values()
        first_line = blocks.line_at(text, first)
        second_line = blocks.line_at(text, second)
        cause = f"it holds several private keys, at line {first_line} and at line {second_line}"
        raise Unreadable(f"{cause}. Pass just one, with its certificate")
    return list(positions)


def chains(pem: bytes) -> Iterator[bytes]:
    """Yields all the certificates as PEM, with each of them as the leaf in turn.

    The likeliest leaf comes first: the first certificate, and then those that issued no other.
    """
    names = _names_by_certificate(pem)
    if not names:
        raise _missing_part_error(pem, "certificate")
    convert.refuse_mixed_encodings(pem, pem)
    _refuse_data_outside_blocks(pem)

    first, *others = names
    issuers = {each.issuer for each in names.values()}

    def is_an_issuer(certificate: bytes) -> bool:
        return names[certificate].subject in issuers

    others.sort(key=is_an_issuer)
    for leaf in (first, *others):
        chain = _ordered_from_leaf(leaf, names)
        yield b"".join(convert.pem_of(CERTIFICATE, certificate) for certificate in chain)


def _refuse_data_outside_blocks(pem: bytes) -> None:
    """DER or bare base64 beside the blocks may be a part of the chain, which would not be sent."""
    text = loose.unescaped(pem)
    rest = loose.without(text, loose.blocks_in(text))
    line = blocks.first_skipped_line(rest)
    if line is not None:
        cause = f"line {line} has a certificate or key that is not PEM"
        raise Unreadable(f"{cause}. Convert or remove it")


def _missing_part_error(text: bytes, role: str) -> Unreadable:
    """`role` is "certificate" or "private key"."""
    end_of_its_marker = f"{role.upper()}-----".encode()
    if end_of_its_marker in text:
        return Unreadable(f"its {role} is commented out or damaged. Save it as plain PEM")
    if convert.BASE64_OF_BEGIN in text:
        fix = "Pass the values for the certificate and the key alone, encoded once"
        return Unreadable(f"it holds no PEM {role}, but has PEM in base64. {fix}")
    return Unreadable(f"it holds no PEM {role}. Pass both the certificate and its key")


def _names_by_certificate(pem: bytes) -> dict[bytes, _Names]:
    """The keys are the certificates in the file's order, as DER without any trust settings."""
    names = {}
    for block in blocks.taken_from(pem):
        if not block.label.endswith(CERTIFICATE):
            continue
        convert.require_whole(pem, block)
        try:
            certificate = next(der.elements(blocks.from_base64(block.body))).whole
            _algorithm, issuer, _validity, subject, _public_key = der.sequence_fields(certificate)
        except (ValueError, StopIteration):
            raise Unreadable("a CERTIFICATE block is damaged, or holds other data") from None
        names[certificate] = _Names(issuer, subject)
        if len(names) > _MAX_CERTIFICATES:
            raise Unreadable("it has far more certificates than a chain. Keep only the client's")
    return names


def _ordered_from_leaf(leaf: bytes, names: dict[bytes, _Names]) -> list[bytes]:
    """Each certificate is followed by its issuer, as TLS 1.2 asks. Any others come last."""
    first_by_subject: dict[bytes, bytes] = {}
    for certificate in names:
        first_by_subject.setdefault(names[certificate].subject, certificate)

    chain = []
    unplaced = dict(names)
    following: bytes | None = leaf
    while following in unplaced:  # It ends at an issuer that is missing, or is in the chain.
        chain.append(following)
        issuer = unplaced.pop(following).issuer
        following = first_by_subject.get(issuer)
    return [*chain, *unplaced]


def private_key(pem: bytes) -> blocks.Block:
    """The first private key, which is the one that OpenSSL would use."""
    key = blocks.first(pem, "PRIVATE KEY")
    if key is None:
        key = blocks.first(pem, "PKCS#11 PROVIDER URI")  # It names a key in a hardware token.
    if key is None:
        convert.refuse_mixed_encodings(pem, pem)
        raise _missing_part_error(pem, "private key")
    if key.label == "OPENSSH PRIVATE KEY":
        raise Unreadable("it is an OpenSSH key. Convert a copy: ssh-keygen -p -m PKCS8 -f COPY")
    convert.require_whole(pem, key)
    return key


def why_refused(key: blocks.Block, password: bytes | None) -> str:
    """Why OpenSSL could not read the key. Its own error is the same for each of these causes."""
    if not key.is_encrypted:
        return "the key is damaged, or of a kind that cannot be used here. Export it again, as PEM"
    if not password:
        return "the private key is encrypted. Give ClientCert its password="
    # A key names its cipher at its start: in PEM headers if it is old-style, and else in its DER.
    start = key.body[:60] + blocks.from_base64(key.body)[:140]
    if any(cipher in start for cipher in _COMMON_CIPHERS):
        return "the password is wrong, or the key is damaged"
    return _OLD_CIPHER
