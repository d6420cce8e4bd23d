"""A file in which there is nothing to choose loads. Any other gets a true cause and fix."""

import base64
import json
import re
import subprocess
import textwrap

import pytest
import requests
import trustme

import cachedssl
from cachedssl import ClientCert

from .forms import anchors, commented
from .support import (
    block,
    der,
    needs_openssl,
    needs_posix,
    pem,
    refused_login,
    stock_fails_to_load,
    trusts,
)

SSLError = requests.exceptions.SSLError


def indented(text, width=4):
    return textwrap.indent(text, " " * width)


def escaped(text):
    return text.strip().replace("\n", "\\n")


def double_spaced(text):
    return text.replace("\n", "\n\n")


# Each is given two certificates, and holds both.
CA_FILES = {
    "mail": lambda a, b: f'Here\'s the root\n\n{double_spaced(a + b)}Thanks, "Ops"\n',
    "mail with one blank line": lambda a, b: "Hi:\n" + a.replace("\n", "\n\n", 2) + b,
    "quoted mail": lambda a, b: "On Monday, Ops wrote:\n" + commented(a + b, "> "),
    "a web page": lambda a, b: "<html><pre>" + commented(a + b, "\u00a0\u00a0") + "</pre>",
    "ConfigMap": lambda a, b: f"kind: ConfigMap\ndata:\n  ca.crt: |\n{indented(a + b)}  x: 'y'\n",
    "ConfigMap with titles": lambda a, b: "data:\n  ca: |\n" + indented(f"# A\n{a}\nB's\n{b}"),
    "copied out of YAML": lambda a, b: indented(a + b).strip(),
    "unlike spacing": lambda a, b: a.replace("\n", " ") + "\n" + indented(b),
    ".env": lambda a, b: f'# Our CA\nURL=https://a.test/*\nCA="{escaped(a + b)}"\nDEBUG=1\n',
    ".env in lines": lambda a, b: f"# It's ours\nCA='{(a + b).strip()}'\nDEBUG=1\n",
    "Vault": lambda a, b: json.dumps({"id": "a#b", "data": {"certificate": a + b}}, indent=2),
    "Vault, twice": lambda a, b: json.dumps({"certificate": a + b, "ca_chain": [a + b]}),
    ".NET's JSON": lambda a, b: json.dumps({"ca": a + b}).replace("+", "\\u002B"),
    "JSON in JSON": lambda a, b: json.dumps({"SecretString": json.dumps({"ca": a + b})}),
    "a banner": lambda a, b: indented(f"From BEGIN CERTIFICATE on:\n{a}{b}-----END OF FILE-----"),
    "properties": lambda a, b: "ca=" + (a + b).strip().replace("\n", "\\n\\\n  "),
    "XML": lambda a, b: f"<config>\n  <ca>{(a + b).strip()}</ca>\n</config>",
    "Python": lambda a, b: f'CA = """{(a + b).strip()}"""\n',
    "cat, then Bag Attributes": lambda a, b: f"{a.strip()}Bag Attributes\n    name: b\n{b}",
    "cat, then a subject": lambda a, b: f"{a.strip()}subject=/CN=*.corp.test\n{b}",
    "cat, then a byte order mark": lambda a, b: f"{a.strip()}\ufeff{b}",
}


@stock_fails_to_load
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("form", CA_FILES)
def test_one_run_of_certificates_is_the_one_meant(
    form, line_end, session, server, other_server, ca, client_ca, write
):
    text = CA_FILES[form](pem(client_ca).decode(), pem(ca).decode())
    path = write(text.replace("\n", line_end).encode())
    assert anchors(path) == {der(ca), der(client_ca)}
    assert trusts(session, server.url, verify=path)
    assert not trusts(session, other_server.url, verify=path)


@pytest.mark.parametrize(
    "turn_off",
    [
        lambda text: f'A=1\n# CA="{escaped(text)}"',
        lambda text: f"CA= # was {escaped(text)}",
        lambda text: f'ca: null  # was: "{escaped(text)}"',
        lambda text: f'ca: "", // "{escaped(text)}"',
        lambda text: f"rem set CA={escaped(text)}",
        lambda text: json.dumps({"ca": f"# {text}"}),
        lambda text: f'{{\n  // "ca": "{escaped(text)}"\n}}',
        lambda text: f'{{ /* "ca": "{escaped(text)}" */ }}',
        lambda text: f"<a><!-- <ca>{text.strip()}</ca> --></a>",
        lambda text: "data:\n  ca: |\n" + commented(text, "    # "),
    ],
)
def test_a_run_that_is_commented_out_is_refused_with_its_line(turn_off, ca, write):
    with pytest.raises(SSLError, match=r"line \d+ (is commented out|may open a comment)"):
        anchors(write(turn_off(pem(ca).decode()).encode()))


def test_two_values_are_named_by_their_lines(ca, other_ca, write):
    new, old = (escaped(pem(each).decode()) for each in (ca, other_ca))
    with pytest.raises(SSLError, match="at line 2 and at line 4"):
        anchors(write(f'A=1\nCA="{new}"\nB=2\nOLD="{old}"\n'.encode()))


@pytest.fixture(scope="module")
def alice(client_ca):
    """Her certificate, the intermediate that the server needs, and her key."""
    issued = client_ca.create_child_ca().issue_cert("alice")
    blobs = [*issued.cert_chain_pems, issued.private_key_pem]
    return [blob.bytes().decode() for blob in blobs]


@pytest.fixture
def client(session, server, bundle):
    def client(*parts):
        cert = ClientCert(*parts)
        return session.get(server.url, verify=bundle, cert=cert).json()["client"]

    return client


def secret(leaf, middle, key):
    return f"stringData:\n  tls.crt: |\n{indented(leaf + middle)}  tls.key: |\n{indented(key)}"


IDENTITIES = {
    "a leading space": lambda leaf, middle, key: f" {leaf}{middle}{key}",
    "a space before the key": lambda leaf, middle, key: f"{leaf}{middle} {key}",
    "a key on one line": lambda leaf, middle, key: leaf + middle + key.replace("\n", " "),
    "an escaped key": lambda leaf, middle, key: leaf + middle + escaped(key),
    "a Secret": secret,
    "JSON with patterns": lambda a, b, key: json.dumps([a, "spiffe://corp/*", b, "*/5 * *", key]),
    ".env": lambda *parts: "".join(f'V{n}="{escaped(x)}"\n' for n, x in enumerate(parts)),
    ".env in lines": lambda *parts: "".join(f'V{n}="{x.strip()}"\n' for n, x in enumerate(parts)),
    "mail": lambda *parts: "Here's yours\n" + double_spaced("".join(parts)),
    "cat": lambda leaf, middle, key: f"{leaf.strip()}Bag Attributes\n{middle.strip()}{key}",
}


@pytest.mark.parametrize("form", IDENTITIES)
def test_one_key_picks_its_certificate(form, client, alice, leaf, write):
    text = IDENTITIES[form](*alice)
    assert client(text) == client(write(text.encode("utf-16"))) == "alice"
    stranger = leaf.private_key_pem.bytes().decode()
    with pytest.raises(SSLError, match="does not match"):
        client(IDENTITIES[form](*alice[:2], stranger))


def test_two_keys_are_refused_unless_one_is_commented_out(client, alice, leaf):
    old = f'old: "{escaped(leaf.private_key_pem.bytes().decode())}"\n'
    with pytest.raises(SSLError, match=r"several private keys, at line 1 and at line \d+"):
        client(old + secret(*alice))
    assert client(f"# {old}{secret(*alice)}") == "alice"


def test_of_two_pairs_that_cat_has_joined_the_first_is_used(client, alice, client_ca):
    bob = client_ca.issue_cert("bob")
    second = bob.cert_chain_pems[0].bytes().strip() + bob.private_key_pem.bytes()
    assert client("".join(alice).encode() + second) == "alice"


@refused_login
def test_an_intermediate_that_is_commented_out_in_a_secret_is_not_sent(client, alice):
    leaf, middle, key = alice
    with pytest.raises(requests.ConnectionError) as raised:
        client(secret(leaf, commented(middle), key))
    assert "Cannot use" not in str(raised.value)  # It is the server that refuses.


def refusal(action, *arguments):
    with pytest.raises(SSLError) as raised:
        action(*arguments)
    return str(raised.value)


def ca_whose_der_ends_inside_a_line():
    """OpenSSL loads PEM that starts a line. It starts one after a newline, and after 254 bytes."""
    while True:
        ca = trustme.CA()
        last_line = der(ca).rpartition(b"\n")[2]
        if len(last_line) % 254 != 0:
            return ca


@needs_openssl
def test_der_and_then_pem(other_ca, write):
    ca = ca_whose_der_ends_inside_a_line()
    message = refusal(anchors, write(der(ca) + pem(other_ca)))
    assert f"it has DER, and then PEM text from byte {len(der(ca))} on" in message
    assert "damaged" not in message
    command = re.search("openssl x509 -inform DER", message)[0].split()
    converted = subprocess.check_output(command, input=der(ca))
    assert anchors(write(converted + pem(other_ca))) == {der(ca), der(other_ca)}


@needs_posix
def test_der_and_then_something_else(ca, write, tmp_path):
    message = refusal(anchors, write(der(ca) + b"Content-Length: 0", "it's mine.der"))
    subprocess.run(message.partition("you need: ")[2], shell=True, cwd=tmp_path, check=True)
    assert anchors(tmp_path / "cut.der") == {der(ca)}


def test_a_key_that_was_appended_as_utf_16(client, alice):
    leaf, middle, key = alice
    for data in (
        (leaf + middle).encode() + key.encode("utf-16"),
        key.encode("utf-16") + (leaf + middle).encode(),
    ):
        message = refusal(client, data)
        assert "mixes UTF-16 with other text" in message
        assert "has a certificate" not in message
    assert client(leaf + middle + key) == "alice"


def test_each_cause_is_true_of_its_file(ca, leaf, write):
    text, key = pem(ca).decode(), leaf.private_key_pem.bytes().decode()
    value = base64.b64encode(pem(ca)).decode()
    for broken, cause, mended in [
        (key + commented(text), "is commented out", text),
        (key.encode("utf-16"), "a private key and no certificate", text),
        (block("PUBLIC KEY", b"\x30\x00").decode(), "a public key and no certificate", text),
        (text.replace("CATE", "CATE CHAIN"), "change its label to CERTIFICATE", text),
        (text.replace("-----", "\u2014\u2013"), "five plain dashes", text),
        (text.replace("-----", "----"), "five plain dashes", text),
        (f"data:\n  ca: {value}\n  key: |\n{indented(key)}", "PEM in base64", value),
        (f"ca: {escaped(text)[:-99]}", "at line 1 is damaged or truncated", f"ca: {escaped(text)}"),
    ]:
        data = broken if isinstance(broken, bytes) else broken.encode()
        assert cause in refusal(anchors, write(data))
        assert anchors(write(mended.encode())) == {der(ca)}


def test_a_plain_cert_path_with_blank_lines_is_sent_to_client_cert(client, alice, write):
    path = write(double_spaced("".join(alice)).encode())
    assert "Pass it as cert=cachedssl.ClientCert" in refusal(cachedssl.get_context, False, path)
    assert client(path) == "alice"


def test_too_many_blocks_are_refused_at_once(write):
    path = write(b" -----BEGIN A----------END A-----\n" * 40_001)
    assert "over 40,000 PEM blocks" in refusal(anchors, path)
