"""A CA file that OpenSSL refuses is converted as a whole, or refused. It never gains a CA."""

import base64
import errno
import json
import os
import random
import re
import shutil
import ssl
import subprocess
import sys
from pathlib import Path

import certifi
import pytest
import requests

import cachedssl

from .forms import FORMS, anchors, commented, indented, warnings_in
from .support import (
    HAS_OPENSSL,
    as_pkcs7,
    crl_pem,
    der,
    needs_openssl,
    openssl,
    outcome,
    pem,
    stock_fails_to_load,
    trusted_pem,
    trusts,
)

SSLError = requests.exceptions.SSLError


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


@pytest.fixture(scope="session")
def roots():
    blocks = re.findall(
        r"(?s)-----BEGIN.*?END CERTIFICATE-----\n", Path(certifi.where()).read_text("utf-8")
    )
    return list(dict.fromkeys(blocks))


@pytest.fixture(scope="session")
def tools_output(roots, tmp_path_factory):
    """What the tools on this machine print about certifi's roots, without the blocks."""
    directory, printed = tmp_path_factory.mktemp("tools"), []
    if HAS_OPENSSL:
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
    if sys.platform == "linux" and shutil.which("keytool"):  # macOS has one even without Java.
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
    forms = [form for name, form in FORMS.items() if name.startswith(("UTF", "base64", "old"))]
    forms += [FORMS["indented"], FORMS["JSON"]]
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


@pytest.mark.parametrize("marker", ["#", "# ", "// ", "; ", "REM "])
@pytest.mark.parametrize("form", ["UTF-16", "indented", "old Mac"])
def test_a_commented_certificate_stays_untrusted(form, marker, ca, other_ca, write):
    for hidden in (
        commented(pem(other_ca).decode(), marker),
        marker + pem(other_ca).decode(),
        marker + FORMS["escaped in .env"](pem(other_ca).decode() * 2).decode() + "\n",
    ):
        assert anchors(write(FORMS[form](hidden + pem(ca).decode()))) == {der(ca)}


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


def escaped(text):
    return text.replace("\n", "\\n")


SEVERAL_VALUES = {
    "JSON": lambda a, b: json.dumps({"trusted": a, "revoked": b}),
    "JSON in lines": lambda a, b: json.dumps({"trusted": a, "revoked": b}, indent=2),
    "JSON with chains": lambda a, b: json.dumps({"trusted": f"\n{a}{a}", "revoked": f"\n{b}{b}"}),
    "JSON with comments": lambda a, b: json.dumps({"new": f"{a}# end", "old": f"# old\n{b}"}),
    "a JSON list": lambda a, b: json.dumps({"trusted": [a], "revoked": [b]}),
    "YAML": lambda a, b: "trusted: |\n{}revoked: |\n{}".format(
        *(commented(x, "  ") for x in (a, b))
    ),
    "YAML in quotes": lambda a, b: f'trusted: "{escaped(a)}"\nrevoked: "{escaped(b)}"\n',
    ".env": lambda a, b: f'CA_CERT="{escaped(a)}"\nOLD_CA_CERT="{escaped(b)}"\n',
    ".env without quotes": lambda a, b: f"CA={escaped(a)}\nOLD={escaped(b * 2)}\n",
    ".env in lines": lambda a, b: f'CA="{(a * 2).strip()}"\nOLD="{(b * 2).strip()}"\n',
    ".env with spaces": lambda a, b: "CA='{}'\nOLD='{}'".format(
        *(x.replace("\n", " ") for x in (a, b))
    ),
    "a commented value": lambda a, b: f"# OLD={escaped(b * 2)}",
    "a commented line": lambda a, b: escaped(f"// retired\n{b}"),
    "XML": lambda a, b: f"<cas>\n  <new>{a}</new>\n  <old>{b}</old>\n</cas>",
    ".env with a leading newline": lambda a, b: f'CA="\n{a.strip()}"\nOLD="\n{b.strip()}"\n',
    ".env with a comment": lambda a, b: f'# OLD="{escaped(b)}"\nCA="{escaped(a)}"\n',
    "heredocs": lambda a, b: "locals {\n" + commented(f"a = <<-E\n{a}E\nold = <<-E\n{b}E\n", "  "),
    "CDATA": lambda a, b: f"<a><![CDATA[{a.strip()}]]></a>\n<old><![CDATA[\n{b.strip()}]]></old>",
    ".env, spaced in two ways": lambda a, b: f'CA={a}OLD="\n{b.strip()}"\n',
    "a reply": lambda a, b: commented(a, "  ") + commented(f"Old:\n{b}", "> "),
    "a YAML list": lambda a, b: "- |\n{}- |\n{}".format(*(commented(x, "  ") for x in (a, b))),
    "XML on its lines": lambda a, b: f"<new>\n{a.strip()}</new><old>\n{b.strip()}</old>",
    "mail": lambda a, b: f"New:\n{a}Old:\n{b}".replace("\n", "\n\n"),
    "base64 beside it": lambda a, b: f"a: {escaped(a)}\nb: {''.join(b.splitlines()[1:-1])}",
    "a lost comment": lambda a, b: f"{a}# retired\n{b}".replace("\n", " "),
}


@stock_fails_to_load
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("form", SEVERAL_VALUES)
def test_a_file_that_needs_a_choice_is_refused(
    form, encoding, session, other_server, ca, other_ca, write, nothing
):
    data = SEVERAL_VALUES[form](pem(ca).decode(), pem(other_ca).decode()).encode(encoding)
    path = write(data)
    assert not trusts(requests, other_server.url, verify=path)
    with pytest.raises(
        SSLError, match=f"Cannot use {re.escape(path)} .*(PEM|Copy it again|remove it)"
    ):
        session.get(other_server.url, verify=path)
    assert outcome(anchors, nothing, extra_ca=data) == "SSLError"


@pytest.mark.parametrize(
    "comment", ["/*\n{}*/", "<!--\n{}-->", "<#\n{}#>", "old root: /*\n{}*/", "/* never closed\n{}"]
)
@pytest.mark.parametrize("form", ["UTF-16", "base64", "indented", "old Mac"])
def test_a_block_comment_is_refused(form, comment, ca, other_ca, write):
    text = pem(ca).decode() + comment.format(pem(other_ca).decode())
    with pytest.raises(SSLError, match=r"line \d+ may open a comment"):
        anchors(write(FORMS[form](text)))


@pytest.mark.parametrize("form", FORMS)
def test_a_repair_keeps_every_restriction(form, server, serve, ca, leaf, write):
    def check_crl(context):
        context.verify_flags |= ssl.VERIFY_CRL_CHECK_LEAF
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT

    with cachedssl.Session(configure=check_crl) as session:
        path = write(FORMS[form]((pem(ca) + crl_pem(ca, leaf)).decode()))
        assert trusts(session, serve(ca.issue_cert("localhost")).url, verify=path)
        assert not trusts(session, server.url, verify=path)
    with cachedssl.Session() as session:
        for is_allowed in (True, False):
            path = write(FORMS[form](trusted_pem(ca, for_servers=is_allowed).decode() * 2))
            assert trusts(session, server.url, verify=path) == is_allowed


@pytest.mark.parametrize("spoil", [lambda text: commented(text, "  "), lambda text: f" {text}"])
def test_what_openssl_skips_in_the_result_is_logged(spoil, ca, other_ca, write, caplog):
    path = write((spoil(pem(other_ca).decode()) + pem(ca).decode()).encode("utf-16"))
    assert anchors(path) == {der(ca)}
    assert any(f"of {path}, so a certificate there is not" in line for line in warnings_in(caplog))


@pytest.mark.parametrize("extra", [indented, lambda ca: as_pkcs7([pem(ca)], "PEM").decode()])
def test_only_the_bytes_that_openssl_refused_are_converted(
    extra, ca, other_ca, write, loads, caplog, monkeypatch
):
    """OpenSSL reads the file while `cp` has it half written, and we have read all of it."""

    def cut(source):
        if source == path:
            Path(path).write_bytes(data[:99])

    data = pem(ca) + extra(other_ca).encode()
    path, loads.before = write(data), cut
    monkeypatch.setattr("cachedssl._tls.files.stayed_current", lambda files: True)
    assert anchors(path) == {der(ca)}
    assert path not in cachedssl.report().repaired
    assert not any("repaired" in line for line in warnings_in(caplog))


@pytest.mark.parametrize("junk", [b"\xff", b"\xfe", b"\xc3", "\ufffd".encode(), b"\0"])
@pytest.mark.parametrize("form", [der, pem])
def test_a_stray_byte_in_base64_stands_for_no_digit(form, junk, ca, write):
    digits = base64.b64encode(form(ca))
    assert anchors(write(digits)) == {der(ca)}
    assert outcome(anchors, write(digits[:-20] + junk + digits[-19:])) == "SSLError"


@pytest.mark.timeout(60)  # A pattern that takes quadratic time would need hours.
@pytest.mark.parametrize(
    "unit",
    [b"\x30\x81\x00", b"\x30\x80", b" \n", b"\r", b"\\", b"'", b"-----BEGIN A-----", b"a", b"# "],
)
@pytest.mark.parametrize("start", [b"", b"-----BEGIN CERTIFICATE----- "])
def test_a_flood_is_refused(start, unit, leaf, write):
    """Its time and memory are in `python -m benchmarks.bundles`."""
    data = start + unit * (500_000 // len(unit))
    assert outcome(anchors, write(data)) == "SSLError"
    assert outcome(anchors, False, cachedssl.ClientCert(data)) == "SSLError"
