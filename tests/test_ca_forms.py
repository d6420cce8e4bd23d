"""CA files as people really have them: each loads, or the message gives the true cause."""

import base64
import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import certifi
import pytest
import requests
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.serialization import pkcs12

import cachedssl

from .forms import FORMS, anchors, commented, warnings_in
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


@stock_fails_to_load
@pytest.mark.parametrize("form", [*FORMS, "DER"])
def test_forms_that_openssl_refuses(form, session, server, other_server, ca, client_ca, write):
    text = (pem(client_ca) + pem(ca)).decode()
    path = write(FORMS[form](text) if form in FORMS else der(client_ca) + der(ca))
    assert not trusts(requests, server.url, verify=path)
    assert trusts(session, server.url, verify=path)
    assert not trusts(session, other_server.url, verify=path)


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
        (b"\n<!DOCTYPE html><html>Not found", "HTML"),
        (pem(ca) + b"".join(lines[:3]), f"line {second} is damaged or truncated"),
        (pem(ca) + b"".join(lines[:3]) + pem(ca), f"line {second} is damaged or truncated"),
        (pem(ca) + b"".join(lines[:3] + lines[4:]), f"line {second} is damaged or truncated"),
        (b"".join(lines[2:]), "holds no certificate"),
        (pem(ca) + block("CERTIFICATE", b"\x30\x03\x02\x01\x00"), "OpenSSL refuses a certificate"),
        (der(ca)[:-1], "truncated"),
        (der(ca) + crl, f"from byte {len(der(ca))} on"),
        (der(ca) + b"\x30\x0c\xa0\x0a" + bytes.fromhex("06082b06010505070301"), "damaged"),
        (commented(pem(ca).decode()).encode(), "commented out"),
        (pem(ca).decode().encode("utf-16") + crl_pem(ca), "mixes UTF-16"),
        (block("CERTIFICATE REQUEST", der(ca)), "certificate request"),
        (as_pkcs7([pem(ca)])[:-9], "truncated"),
        (block("PKCS7", b"\x30\x03\x02\x01\x00"), "damaged"),
        (base64.b64encode(base64.b64encode(pem(ca))), "no certificate|encoded once"),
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


def test_other_characters_among_base64_are_named_with_their_block(ca, leaf, write):
    lines = pem(ca).decode().splitlines(keepends=True)
    for junk in ("> ", "&#43;", "\u200b", "\\u002B"):
        path = write("".join(["# Root\n", *lines[:2], junk + lines[2], *lines[3:]]).encode())
        for arguments in (
            [path],
            [False, cachedssl.ClientCert(path, leaf.private_key_pem.bytes())],
        ):
            with pytest.raises(SSLError, match="block at line 2 is damaged"):
                cachedssl.get_context(*arguments)


def test_a_kubernetes_secret_is_named_as_such(ca, write):
    value = base64.b64encode(pem(ca)).decode()
    for text in (json.dumps({"data": {"ca.crt": value}}), f"kind: Secret\ndata:\n  ca: {value}\n"):
        with pytest.raises(SSLError, match="PEM in base64 among other text"):
            anchors(write(text.encode()))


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
    with pytest.raises(SSLError, match="revocation list"):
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
