"""Only OpenSSL's refusal starts a repair, which takes the blocks that OpenSSL would take."""

import errno
import json
import os
import random
import re
import shutil
import ssl
import subprocess
import textwrap
from pathlib import Path

import certifi
import pytest
import requests

import cachedssl

from .support import der, needs_openssl, openssl, outcome, pem, stock_fails_to_load, trusts
from .test_bundles import FORMS, commented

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


ESCAPED = [str.encode, lambda text: text.replace("\n", "\\n").encode()]


@pytest.mark.parametrize(
    ("opening", "closing"),
    [
        ("old root: /*", "*/"),
        ("old root: <!--", "-->"),
        ("old(); <#", "#>"),
        ("/* a */ /*", "*/"),
        ("/*.corp.test", ""),
        ("<!-- never closed", "*/"),
    ],
)
@pytest.mark.parametrize("form", ESCAPED)
def test_an_opener_that_is_no_closed_comment_is_refused(
    form, opening, closing, ca, other_ca, write
):
    data = form(f"{indented(ca)}{opening}\n{indented(other_ca)}{closing}\n")
    line = data[: data.index(opening.encode())].count(b"\n") + 1
    with pytest.raises(SSLError, match=f"line {line} may open a comment"):
        anchors(write(data))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda text: text.replace("CERTIFICATE", "X509 CERTIFICATE"), None),
        (lambda text: text.replace("CERTIFICATE", "X.509 CERTIFICATE"), "Change the label"),
        (lambda text: text.replace("CERTIFICATE", "CERTIFICATE CHAIN"), "Change the label"),
        (lambda text: text.replace("CERTIFICATE", "Certificate"), "no proper BEGIN"),
        (lambda text: text.replace("-----", "----"), "no proper BEGIN"),
        (lambda text: json.dumps({"url": "https://a.test", "ca": text}), "other text before"),
        (lambda text: json.dumps({"name": "a;b", "ca": text * 2}), "other text before"),
    ],
)
def test_no_certificate_is_left_out_silently(spoil, cause, ca, other_ca, write):
    path = write((pem(ca).decode() + spoil(pem(other_ca).decode())).encode("utf-16"))
    if cause is None:
        assert anchors(path) == {der(ca), der(other_ca)}
    else:
        with pytest.raises(SSLError, match=rf"line \d+ .*{cause}"):
            anchors(path)


BETWEEN_BLOCKS = [
    "<Corp Root CA>",
    "Corp Root (2024), it's ours\n====",
    '# Label: "Főtanúsítvány" /* */\n#no space\n####',
    'subject=/C=US/O="Corp, Inc."/CN=*.corp.test\nBag Attributes: <No Attributes>',
    "apiVersion: v1\ndata:\n  ca.crt: |-  # rotated yearly",
    "if false; then",
    "#if 0",
    "{- (* --[[ %{ =begin ''' C:\\new\\root $HOME ~ ^ `x` 100%",
]


@pytest.fixture(scope="module")
def roots():
    blocks = re.findall(
        r"(?s)-----BEGIN.*?END CERTIFICATE-----\n", Path(certifi.where()).read_text("utf-8")
    )
    return list(dict.fromkeys(blocks))


@pytest.fixture(scope="module")
def tools_output(roots, tmp_path_factory):
    """What the tools on this machine print about certifi's roots, without the blocks."""
    directory, printed = tmp_path_factory.mktemp("tools"), []
    if os.name == "posix" and shutil.which("openssl"):
        chain = directory / "chain.p7b"
        openssl("crl2pkcs7", "-nocrl", "-certfile", certifi.where(), "-out", chain)
        printed.append(openssl("pkcs7", "-in", chain, "-print_certs", "-text"))
        store = directory / "store.p12"
        openssl(
            "pkcs12",
            "-export",
            "-nokeys",
            "-in",
            certifi.where(),
            "-out",
            store,
            "-passout",
            "pass:",
        )
        printed.append(openssl("pkcs12", "-in", store, "-passin", "pass:"))
    if os.name == "posix" and shutil.which("keytool"):
        (directory / "root.pem").write_text(roots[0])
        keytool = ["keytool", "-keystore", directory / "store.jks", "-storepass", "changeit"]
        add = ["-importcert", "-noprompt", "-file", directory / "root.pem"]
        subprocess.run([*keytool, *add], check=True, capture_output=True)
        printed.append(subprocess.check_output([*keytool, "-list", "-rfc"]))
    return [text.decode(errors="replace") for text in printed]


def openssls_anchors(path):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(path)
    return set(context.get_ca_certs(binary_form=True))


@needs_openssl
def test_what_real_tools_print_loads_as_utf_16(tools_output, write):
    for text in tools_output:
        saved = write(FORMS["UTF-16"](text.replace("\r", "")))
        assert anchors(saved) == openssls_anchors(write(text.encode()))


@pytest.mark.parametrize("seed", range(4))
def test_a_repaired_file_trusts_what_openssl_trusts_in_its_clean_twin(
    seed, roots, tools_output, write
):
    rng = random.Random(seed)
    printed = [re.split(r"(?s)-----BEGIN.*?END CERTIFICATE-----", text) for text in tools_output]
    forms = [form for name, form in FORMS.items() if name not in ("one line", "escaped")]
    for _ in range(40):
        text = ""
        for number, root in enumerate(rng.sample(roots, 4)):
            if number or rng.random() < 0.5:
                text += rng.choice(rng.choice([BETWEEN_BLOCKS, *printed])).replace("\r", "") + "\n"
            is_live = number == 2 or rng.random() < 0.6
            text += root if is_live else commented(root, rng.choice(["#", "# ", "// ", "; "]))
        saved = write(rng.choice(forms)(text))
        assert anchors(saved) == openssls_anchors(write(text.encode()))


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


@pytest.mark.parametrize("name", ["# Corp Root", '# Label: "Corp"', "// b", "; b", "REM b"])
def test_a_comment_in_a_bundle_that_lost_its_line_ends_hides_no_ca(name, ca, other_ca, write):
    first, second = pem(ca).decode(), pem(other_ca).decode()
    one_line = FORMS["one line"]
    for data in (
        one_line(f"{first}{name}\n{second}"),
        one_line(f"{name}\n{first}{name}\n{second}"),
        one_line(f"{first}{commented(first)}{second}"),
        one_line(f"{name}\n{second}") + b"\n" + indented(ca).encode(),
    ):
        with pytest.raises(SSLError, match=r"line 1 has a whole block behind a comment"):
            anchors(write(data))
    assert anchors(write(one_line(first + commented(second)))) == {der(ca)}


@pytest.mark.parametrize("member", ["wrap_socket", "load_cert_chain"])
def test_a_file_is_repaired_while_the_context_class_is_patched(
    member, session, server, other_server, ca, bundle, write, loads, monkeypatch
):
    inner = getattr(ssl.SSLContext, member)
    monkeypatch.setattr(ssl.SSLContext, member, lambda *args, **kwargs: inner(*args, **kwargs))
    for path in (bundle, write(der(ca))):
        assert trusts(session, server.url, verify=path)
        assert not trusts(session, other_server.url, verify=path)
    assert (loads[:2], cachedssl.cache_info().currsize) == ([bundle] * 2, 0)
