"""CA files as people really have them."""

import base64
import json
import logging
import os
import random
import re
import shlex
import subprocess
import textwrap
from pathlib import Path

import certifi
import pytest
import requests
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.serialization import pkcs12

import cachedssl

from .support import (
    as_pkcs7,
    as_pkcs12,
    block,
    crl_pem,
    der,
    encrypted_key,
    needs_openssl,
    needs_posix,
    openssl,
    pem,
    private_key,
    stock_fails_to_load,
    trusted_pem,
    trusts,
)

SSLError = requests.exceptions.SSLError
Encoding = serialization.Encoding

FORMS = {
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 big-endian": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "UTF-16 without a mark": lambda text: text.encode("utf-16-le"),
    "glued": lambda text: text.replace("-\n-", "--").encode(),
    "indented": lambda text: ("ca.crt: |\n" + textwrap.indent(text, "    ")).encode(),
    "escaped": lambda text: text.replace("\n", "\\n").encode(),
    "escaped in .env": lambda text: b'export CA="' + text.replace("\n", "\\r\\n").encode() + b'"',
    "JSON": lambda text: json.dumps({"ca": text}).replace("/", "\\/").encode(),
    "one line": lambda text: text.replace("\n", " ").encode(),
    "old Mac": lambda text: text.replace("\n", "\r").encode(),
    "UTF-32": lambda text: text.encode("utf-32"),
    "base64": lambda text: base64.b64encode(text.encode()),
    "base64 in lines": lambda text: base64.encodebytes(text.encode("utf-8-sig")),
    "base64 of UTF-16, quoted": lambda text: b'"%s"\n' % base64.b64encode(text.encode("utf-16")),
}


def commented(text, marker="# "):
    return textwrap.indent(text, marker)


def anchors(path):
    return set(cachedssl.get_context(path).get_ca_certs(binary_form=True))


def warnings_in(caplog):
    return [
        r.getMessage()
        for r in caplog.records
        if r.name == "cachedssl" and r.levelno >= logging.WARNING
    ]


@stock_fails_to_load
@pytest.mark.parametrize("form", [*FORMS, "DER"])
def test_forms_that_openssl_refuses(form, session, server, other_server, ca, client_ca, write):
    text = (pem(client_ca) + pem(ca)).decode()
    path = write(FORMS[form](text) if form in FORMS else der(client_ca) + der(ca))
    assert not trusts(requests, server.url, verify=path)
    assert trusts(session, server.url, verify=path)
    assert not trusts(session, other_server.url, verify=path)


@pytest.mark.parametrize("marker", ["#", "# ", "// ", "; ", "REM "])
@pytest.mark.parametrize("form", ["UTF-16", "indented", "old Mac"])
def test_a_commented_certificate_stays_untrusted(form, marker, ca, other_ca, write):
    for hidden in (
        commented(pem(other_ca).decode(), marker),
        marker + pem(other_ca).decode(),
        marker + FORMS["escaped in .env"](pem(other_ca).decode() * 2).decode() + "\n",
    ):
        assert anchors(write(FORMS[form](hidden + pem(ca).decode()))) == {der(ca)}


def test_a_certificate_inside_a_block_comment_stays_untrusted(ca, other_ca, write):
    for opening, decoy, closing in (("/*", "-->", "*/"), ("<!--", "", "-->"), ("<#", "*/", "#>")):
        text = f"{pem(ca).decode()}{opening} {decoy}\n{pem(other_ca).decode()}{closing}\n"
        assert anchors(write(text.encode("utf-16"))) == {der(ca)}


@pytest.mark.parametrize("form", FORMS)
def test_a_repair_never_drops_a_restriction(form, ca, write):
    for restriction in (crl_pem(ca), trusted_pem(ca, for_servers=False)):
        with pytest.raises(SSLError, match="restricts trust"):
            anchors(write(FORMS[form]((pem(ca) + restriction).decode())))


def test_unusable_bundles_are_named_with_cause_and_fix(session, server, ca, leaf, write):
    certificate = x509.load_pem_x509_certificate(pem(ca))
    key = private_key(ca)
    plain = serialization.NoEncryption()
    lines = pem(ca).splitlines(keepends=True)
    second = len(lines) + 1
    crl = x509.load_pem_x509_crl(crl_pem(ca)).public_bytes(Encoding.DER)
    for data, message in [
        (b"", "empty"),
        (b" \n", "empty"),
        (b"hello", "no certificate"),
        (leaf.private_key_pem.bytes(), "private key"),
        (key.private_bytes(Encoding.DER, serialization.PrivateFormat.PKCS8, plain), "private key"),
        (b"\n<!DOCTYPE html><pre>" + pem(ca), "HTML"),
        (pem(ca) + b"".join(lines[:3]), f"line {second} is truncated"),
        (pem(ca) + b"".join(lines[:3]) + pem(ca), f"line {second} is truncated"),
        (pem(ca) + b"".join(lines[:3] + lines[4:]), f"line {second} is damaged or truncated"),
        (b"".join(lines[2:]), f"line {second - 3} is truncated"),
        (pem(ca) + block("CERTIFICATE", b"\x30\x03\x02\x01\x00"), f"certificate at line {second}"),
        (der(ca)[:-1], "truncated"),
        (der(ca) + crl, f"certificate at byte {len(der(ca))}"),
        (der(ca) + b"\x30\x0c\xa0\x0a" + bytes.fromhex("06082b06010505070301"), "damaged"),
        (b"DISABLED " + pem(ca), "line 1 has other text"),
        (commented(pem(ca).decode()).encode(), "commented out"),
        (pem(ca).decode().encode("utf-16") + crl_pem(ca), "mixes UTF-16"),
        (block("CERTIFICATE REQUEST", der(ca)), "CERTIFICATE REQUEST"),
        (as_pkcs7([pem(ca)])[:-9], "truncated"),
        (block("PKCS7", b"\x30\x03\x02\x01\x00"), "PKCS#7 data at line 1 is damaged"),
        (base64.b64encode(base64.b64encode(pem(ca))), "no certificate"),
        (base64.b64encode(leaf.private_key_pem.bytes()), "private key"),
        (b"\xfe\xed\xfe\xed\0\0\0\2" + der(ca), "Java keystore.*keytool -list"),
        (
            pkcs12.serialize_key_and_certificates(b"", key, certificate, None, plain),
            "openssl pkcs12",
        ),
    ]:
        path = write(data)
        with pytest.raises(SSLError, match=message) as raised:
            session.get(server.url, verify=path)
        assert path in str(raised.value)
        assert raised.value.request.url.startswith(server.url)
        assert leaf.private_key_pem.bytes().split()[5].decode() not in repr(raised.value)
    assert cachedssl.cache_info().currsize == 0


def test_unusable_identities_are_named(session, server, bundle, client_ca, identity, write):
    cert, key = identity("alice")
    issued = client_ca.issue_cert("bob")
    bob = issued.cert_chain_pems[0].bytes()
    rsa = client_ca.issue_cert("bob", key_type=trustme.KeyType.RSA)
    legacy = serialization.PrivateFormat.TraditionalOpenSSL
    for pair, culprit, message in [
        ((cert, identity("bob")[1]), 1, "does not match"),
        ((cert, write(rsa.private_key_pem.bytes())), 1, "does not match"),
        ((cert, None), 0, "no PEM private key"),
        ((key, cert), 0, "no PEM certificate"),
        ((write(der(client_ca)), key), 0, "DER"),
        ((cert, write(Path(key).read_bytes()[:70])), 1, "truncated"),
        ((write(bob), write(encrypted_key(issued))), 1, "encrypted"),
        ((write(bob), write(encrypted_key(issued, form=legacy))), 1, "encrypted"),
        ((write(bob + encrypted_key(issued)), None), 0, "encrypted"),
    ]:
        with pytest.raises(SSLError, match=message) as raised:
            session.get(server.url, verify=bundle, cert=pair)
        assert pair[culprit] in str(raised.value)
    assert server.log == []


@needs_posix
@pytest.mark.parametrize(
    "form", [serialization.PrivateFormat.PKCS8, serialization.PrivateFormat.TraditionalOpenSSL]
)
def test_an_encrypted_key_does_not_prompt_when_uncached(
    form, session, server, leaf, write, tmp_path
):
    os.mkfifo(tmp_path / "pipe")
    cert = write(leaf.cert_chain_pems[0].bytes() + encrypted_key(leaf, form=form))
    with pytest.raises(SSLError, match="encrypted"):
        session.get(server.url, verify=tmp_path / "pipe", cert=cert)


@needs_posix
def test_no_permission(bundle, monkeypatch):
    monkeypatch.chdir(Path(bundle).parent)
    os.chmod(".", 0o755)
    os.chmod(bundle, 0)
    is_root = os.geteuid() == 0
    if is_root:
        os.seteuid(65534)
    try:
        with pytest.raises(SSLError, match=r"bundle\.pem: Permission denied"):
            cachedssl.get_context("bundle.pem")
    finally:
        if is_root:
            os.seteuid(0)


def test_huge_and_endless_files_are_not_read(bundle, ca, loads):
    os.truncate(bundle, 16 * 1024 * 1024 + 1)
    device = "/dev/zero" if os.name == "posix" else os.devnull
    for path, message in ((bundle, "over 16 MiB"), (device, "not a regular file")):
        with pytest.raises(SSLError, match=message):
            cachedssl.get_context(path)
    assert loads == []
    os.truncate(bundle, 16 * 1024 * 1024)
    assert anchors(bundle) == {der(ca)}


@pytest.mark.parametrize("form", ["UTF-16", "indented", "escaped", "DER"])
def test_a_skipped_certificate_is_logged_once_and_stays_untrusted(
    form, ca, other_ca, write, identity, caplog
):
    path = write(
        pem(ca) + (FORMS[form](pem(other_ca).decode()) if form in FORMS else der(other_ca))
    )
    assert anchors(path) == {der(ca)}
    cachedssl.get_context(path, identity("alice"))
    (warning,) = warnings_in(caplog)
    assert re.search(rf"skipped what starts at line \d+ of {re.escape(path)}", warning)


@pytest.mark.parametrize(
    ("slip", "offset"),
    [
        (lambda text: text[1:], 1),
        (lambda text: b"\n".join(text.splitlines()[1:-1]), 0),
        (lambda text: b"".join(text.splitlines()[1:-1]), 0),
        (lambda text: b"\n".join(text.splitlines()[3:]), 0),
        (lambda text: text.replace(b"-----", "\u2014\u2013".encode()), 1),
        (lambda text: text.replace(b"CERTIFICATE", b"CERTIFICATE CHAIN"), 1),
        (lambda text: b"\n\xef\xbb\xbf" + text, 2),
    ],
)
def test_a_slip_in_appending_a_ca_is_logged_with_its_line(
    slip, offset, session, server, other_server, ca, other_ca, write, caplog
):
    path = write(pem(ca) + slip(pem(other_ca)))
    for client in (requests, session):
        assert trusts(client, server.url, verify=path)
        assert not trusts(client, other_server.url, verify=path)
    (warning,) = warnings_in(caplog)
    assert f"line {len(pem(ca).splitlines()) + 1 + offset} of {path}" in warning


def test_ordinary_text_in_a_bundle_logs_no_warning(ca, other_ca, leaf, write, caplog):
    notes = b"SHA256 Fingerprint=" + b"AB12" * 16 + b"\n" + b"=" * 70 + b"\n  00:c4:" * 20 + b"\n"
    legacy = encrypted_key(leaf, form=serialization.PrivateFormat.TraditionalOpenSSL)
    for data in (
        Path(certifi.where()).read_bytes(),
        notes + pem(ca) + legacy,
        b"\xef\xbb\xbf" + pem(ca) + b"\xef\xbb\xbf" + pem(other_ca),
        (pem(ca) + legacy + commented(pem(other_ca).decode(), "// ").encode()).replace(
            b"\n", b"\r\n"
        ),
    ):
        cachedssl.get_context(write(data))
    assert warnings_in(caplog) == []


def test_what_stands_in_place_of_base64_is_named_with_its_line(ca, leaf, write):
    def spoiled(data, junk):
        lines = data.decode().splitlines(keepends=True)
        return "".join([*lines[:2], junk + lines[2], *lines[3:]])

    def dot_net(data):
        return json.dumps({"a": 1, "pem": spoiled(data, "+")}, indent=2).replace("+", "\\u002B")

    certificate, key = leaf.cert_chain_pems[0].bytes(), leaf.private_key_pem.bytes()
    secret = {"kind": "Secret", "data": {"tls.crt": base64.b64encode(certificate).decode()}}
    for text, cause in [
        (dot_net(certificate), r"line 3 has '\\u002B' in place of base64"),
        (spoiled(certificate, "> "), "line 3 has '>' in place of base64"),
        (spoiled(certificate, "&#43;"), "line 3 has '&' in place of base64"),
        (spoiled(certificate, "\u200b"), "line 3 has a special character in place of base64"),
        (block("CERTIFICATE", certificate).decode(), "line 1 holds PEM text instead"),
        (block("CERTIFICATE", as_pkcs12(leaf)).decode(), "line 1 holds PKCS12 instead"),
        (json.dumps(secret, indent=2), "line 4 has PEM that is encoded in base64"),
        (f"data:\n  tls.crt: {secret['data']['tls.crt']}\n", "line 2 has PEM that is encoded"),
    ]:
        path = write(text.encode())
        for arguments in ([path], [False, cachedssl.ClientCert(path, key)]):
            with pytest.raises(SSLError, match=cause) as raised:
                cachedssl.get_context(*arguments)
            assert "damaged" not in str(raised.value)
    with pytest.raises(SSLError, match=r"private key: line 3 has '\\u002B' in place of base64\."):
        cachedssl.get_context(False, cachedssl.ClientCert(certificate, dot_net(key)))


def test_a_directory_without_hash_links_is_logged(ca, write, hashed, caplog):
    cachedssl.get_context(hashed(ca))
    directory = os.path.dirname(write(pem(ca), "plain/ca.crt"))
    cachedssl.get_context(directory)
    (warning,) = warnings_in(caplog)
    assert f"openssl rehash {shlex.quote(directory)}" in warning


def test_sound_bundles_log_no_warning(ca, other_ca, leaf, write, bundle, caplog):
    untidy = pem(ca) * 2 + trusted_pem(ca, for_servers=True) + crl_pem(ca)
    untidy += (
        commented(pem(other_ca).decode()).encode() + leaf.private_key_and_cert_chain_pem.bytes()
    )
    cachedssl.get_context(extra_ca=[write(untidy), bundle, der(ca)])
    assert warnings_in(caplog) == []


@pytest.mark.parametrize("seed", range(4))
def test_any_bundle_gives_exactly_its_live_certificates(seed, ca, other_ca, client_ca):
    rng = random.Random(seed)
    for _ in range(40):
        live, text = set(), "Bundle\n"
        for authority in rng.sample([ca, other_ca, client_ca], 3):
            text += rng.choice(
                ["", "\n", "# Főtanúsítvány 上 もしも\n", "subject=CN = It's mine\n"]
            )
            if live and rng.random() < 0.3:
                text += commented(pem(authority).decode())
            else:
                text += rng.choice([pem(authority), as_pkcs7([pem(authority)], "PEM")]).decode()
                live.add(der(authority))
        forms = ["UTF-16", "UTF-16 big-endian", "UTF-32", "indented", "old Mac", "base64"]
        data = FORMS[rng.choice(forms)](text)
        context = cachedssl.get_context(os.path.dirname(__file__), extra_ca=data)
        assert set(context.get_ca_certs(binary_form=True)) == live


@pytest.mark.parametrize("seed", range(4))
def test_damage_gives_a_clear_error_or_no_more_trust(seed, ca, other_ca):
    rng = random.Random(seed)
    text = pem(ca).decode() + commented(pem(other_ca).decode())
    outcomes = set()
    for _ in range(150):
        data = rng.choice([der(ca), as_pkcs7([pem(ca)]), *(form(text) for form in FORMS.values())])
        start = rng.randrange(len(data))
        junk = rng.choice([b"", b"\n", b"-----", b"\\", b"\0", bytes(rng.sample(range(256), 3))])
        data = data[:start] + junk + data[start + rng.choice([0, 1, 2, 64, 9999]) :]
        try:
            context = cachedssl.get_context(os.path.dirname(__file__), extra_ca=data)
        except SSLError as error:
            outcomes.add(str(error).partition(":")[0])
        else:
            assert der(other_ca) not in context.get_ca_certs(binary_form=True)
            outcomes.add("loaded")
    assert outcomes == {"loaded", "Cannot use the data given as extra_ca as a CA bundle"}


def open_ended(data):
    """The same, with its outer three levels in BER's indefinite form, as NSS writes them."""
    oid, rest = data[4:15], data[15:]
    return b"\x30\x80" + oid + b"\xa0\x80\x30\x80" + rest[8:] + b"\0\0" * 3


@stock_fails_to_load
@pytest.mark.parametrize("form", ["DER", "PEM", "BER", "base64", "labelled CERTIFICATE", "UTF-16"])
def test_a_pkcs7_chain(form, session, server, other_server, ca, client_ca, write):
    data = as_pkcs7([pem(client_ca), pem(ca)])
    forms = {"DER": data, "PEM": block("PKCS7", data), "BER": open_ended(data)}
    forms.update(
        {"base64": base64.b64encode(data), "labelled CERTIFICATE": block("CERTIFICATE", data)}
    )
    path = write(forms.get(form) or forms["PEM"].decode().encode("utf-16"))
    assert anchors(path) == {der(ca), der(client_ca)}
    assert trusts(session, server.url, verify=path)
    assert not trusts(session, other_server.url, verify=path)
    assert not trusts(requests, server.url, verify=path)


@pytest.mark.parametrize("encoding", ["PEM", "DER"])
def test_a_pkcs7_chain_behind_a_bundle_is_skipped_as_on_stock(
    encoding, ca, other_ca, write, caplog
):
    path = write(pem(ca) + as_pkcs7([pem(other_ca)], encoding))
    assert anchors(path) == {der(ca)}
    (warning,) = warnings_in(caplog)
    assert re.search(rf"skipped what starts at line \d+ of {re.escape(path)}", warning)


@needs_openssl
def test_pkcs7_with_a_crl_or_a_signer_is_refused(ca, bundle, write):
    crl, key = write(crl_pem(ca)), write(ca.private_key_pem.bytes())
    with pytest.raises(SSLError, match="restricts trust"):
        anchors(write(openssl("crl2pkcs7", "-in", crl, "-certfile", bundle)))
    signed = openssl(
        "cms", "-sign", "-in", crl, "-signer", bundle, "-inkey", key, "-outform", "DER"
    )
    with pytest.raises(SSLError, match="signed message"):
        anchors(write(signed))


@needs_openssl
def test_a_suggested_command_can_be_run_as_it_is(leaf, write, tmp_path):
    path = write(as_pkcs12(leaf, None), "it's my $(file).p12")
    with pytest.raises(SSLError) as raised:
        anchors(path)
    command = str(raised.value).partition("Convert it: ")[2]
    subprocess.run(command + " -passin pass:", shell=True, cwd=tmp_path, check=True)
    assert b"BEGIN CERTIFICATE" in (tmp_path / "ca.pem").read_bytes()
