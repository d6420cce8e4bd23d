"""Only OpenSSL's refusal of the content starts a repair, and a repair never guesses."""

import errno
import os
import ssl
import textwrap
from pathlib import Path

import certifi
import pytest
import requests

import cachedssl

from .support import der, outcome, pem, stock_fails_to_load, trusts

SSLError = requests.exceptions.SSLError


def indented(ca):
    return textwrap.indent(pem(ca).decode(), "  ")


def anchors(*args, **kwargs):
    return set(cachedssl.get_context(*args, **kwargs).get_ca_certs(binary_form=True))


@pytest.fixture
def nothing(tmp_path):
    (tmp_path / "empty").mkdir()
    return tmp_path / "empty"


@pytest.mark.parametrize(
    "error",
    [TimeoutError(), *(OSError(n, "x") for n in (errno.EMFILE, errno.ETIMEDOUT, errno.EIO))],
)
def test_another_error_during_the_load_starts_no_repair(
    error, session, server, other_server, ca, other_ca, write, loads
):
    def fail_once(source):
        if len(loads) == 1:
            raise error

    path = write(pem(ca) + indented(other_ca).encode())
    loads.before = fail_once
    assert not trusts(session, other_server.url, verify=path)
    assert not trusts(session, other_server.url, verify=path)
    assert trusts(session, server.url, verify=path)
    assert set(loads) == {path}


@stock_fails_to_load
def test_a_deadline_that_falls_in_the_load_is_not_swallowed(both, server, bundle, loads):
    def deadline(source):
        raise TimeoutError("deadline")

    loads.after = deadline
    with pytest.raises(TimeoutError, match="deadline"):
        cachedssl.get_context(bundle)
    assert both(lambda session: session.get(server.url, verify=bundle).ok) == "SSLError"
    assert cachedssl.cache_info().currsize == 0


@pytest.mark.parametrize(
    ("opening", "closing"),
    [
        ("old root: /*", "*/"),
        ("old root: <!--", "-->"),
        ("/* a */ /*", "*/"),
        ("/* /* */", "*/"),
        ("(*", "*)"),
        ("{-", "-}"),
        ("{", "}"),
        ("{# old", "#}"),
        ("--[[", "]]"),
        ("=begin", "=end"),
        ('"""', '"""'),
        ("'''", "'''"),
        ("#if 0", "#endif"),
        ("#if+0", "#endif"),
        ("#if+00000", "#endif"),
        ("#if+0/1+0/1", "#endif"),
        ("#ifdefOLDROOTS", "#endif"),
        ("#ifdef OLDROOTS", "#endif"),
        ("#if(OLDROOTS)", "#endif"),
        ("#|", "|#"),
        ("%{", "%}"),
        (": <<EOF", "EOF"),
        ("<comment>", "</comment>"),
    ],
)
@pytest.mark.parametrize("form", [str.encode, lambda text: text.replace("\n", "\\n").encode()])
def test_a_certificate_in_what_may_be_a_comment_is_refused(
    form, opening, closing, ca, other_ca, write
):
    path = write(form(f"{indented(ca)}{opening}\n{indented(other_ca)}{closing}\n"))
    with pytest.raises(SSLError, match=r"line \d+ (leaves doubt|has other text)"):
        anchors(path)


@pytest.mark.parametrize(
    "text",
    [
        "<Corp Root CA>",
        "Corp Root (2024), it's ours\n====",
        '# Label: "Főtanúsítvány" /* */\n#no space\n####',
        'subject=/C=US/O="Corp, Inc."/CN=*.corp.test\nBag Attributes: <No Attributes>',
        "  URI:http://crl.corp.test/a.crl\n  DNS:*.corp.test, email:a@b.test\n  00:af:3c:",
        "apiVersion: v1\ndata:\n  ca.crt: |-  # rotated yearly",
    ],
)
def test_ordinary_text_around_a_block_is_no_doubt(text, ca, write):
    assert anchors(write(f"{text}\n{indented(ca)}".encode())) == {der(ca)}


@pytest.mark.parametrize(
    "form", [lambda t: t.encode("utf-16"), lambda t: t.replace("\n", "\\n").encode()]
)
def test_certifi_itself_is_repaired_whole(form, write):
    assert anchors(write(form(Path(certifi.where()).read_text("utf-8")))) == anchors()


@pytest.mark.parametrize("system", ["memory files", "pipes", "neither"])
def test_extra_ca_gives_the_trust_of_the_same_text_in_a_file(
    system, ca, other_ca, write, nothing, monkeypatch
):
    if system != "memory files":
        monkeypatch.delattr(os, "memfd_create", raising=False)
    if system == "neither":
        monkeypatch.setattr("cachedssl._tls.memory.path_to", lambda *args: None)
    ours, theirs = pem(ca), pem(other_ca)
    for data in [
        b"<Corp Root CA>\n" + ours,
        b"<html>\n" + ours,
        b"subject=/CN=a/*.corp\n" + ours,
        b"0\x82 binary\n" + ours,
        ours + indented(other_ca).encode(),
        ours + b"/*\n" + theirs + b"*/\n",
        ours + b"\xef\xbb\xbf" + theirs,
        ours + b"\0\n" + theirs,
        ours + der(other_ca),
        ours + b"DISABLED " + theirs,
        ours + b"# -----BEGIN X509 CRL-----\n",
        Path(certifi.where()).read_bytes(),
    ]:
        stock = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        stock.load_verify_locations(write(data))
        assert anchors(nothing, extra_ca=data) == set(stock.get_ca_certs(binary_form=True))
    assert anchors(nothing, extra_ca=indented(ca)) == {der(ca)}


def test_nothing_is_given_to_openssl_as_der(ca, write, nothing, monkeypatch):
    """Some Pythons cannot load it under OpenSSL 3.6 (cpython 151504)."""
    load = ssl.SSLContext.load_verify_locations

    def load_text_only(self, cafile=None, capath=None, cadata=None):
        if isinstance(cadata, bytes):
            raise ssl.SSLError("NOT_ENOUGH_DATA")
        load(self, cafile, capath, cadata)

    monkeypatch.setattr(ssl.SSLContext, "load_verify_locations", load_text_only)
    assert anchors(write(der(ca))) == anchors(nothing, extra_ca=der(ca)) == {der(ca)}
    assert outcome(anchors, write(der(ca)[:-1])) == "SSLError"


@pytest.mark.parametrize(
    ("unit", "cause"),
    [
        (b"\x30\x81\x00", "DER is damaged"),
        (b"\x30\x80\x30\x00\x30\x00" + b"\x05\x00" * 9 + b"\0\0", "DER is damaged"),
        (b"\x30\x81\x04\x30\x00\x30\x00", "far more parts"),
        (b" \n", "far more lines"),
        (b"-----BEGIN A----------END A-----", "far more lines"),
        (b"word ", "more other text"),
    ],
)
def test_a_flood_is_refused_by_a_bound(unit, cause, ca, write):
    """Its time and memory are in `python -m benchmarks.bundles`."""
    data = unit * (1_400_000 // len(unit) * 3) + b"\n" + indented(ca).encode()
    with pytest.raises(SSLError, match=cause):
        anchors(write(data))
