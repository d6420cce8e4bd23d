"""A ClientCert as people really hold it: it logs in, or the error gives the true cause."""

import base64
import itertools
import json
import os
import random
import shlex
import ssl
import subprocess
import textwrap
from pathlib import Path

import pytest
import requests
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

import cachedssl
from cachedssl import ClientCert
from cachedssl._formats import der

from .forms import FORMS
from .support import (
    as_pkcs7,
    as_pkcs12,
    block,
    changed_leaf,
    encrypted_key,
    needs_openssl,
    needs_posix,
    openssl,
    pem,
    private_key,
    refused_login,
)

SSLError = requests.exceptions.SSLError
LEGACY = serialization.PrivateFormat.TraditionalOpenSSL
has_openssl_3 = pytest.mark.skipif(ssl.OPENSSL_VERSION_INFO < (3,), reason="needs OpenSSL 3")


@pytest.fixture(scope="module")
def alice(client_ca):
    """The server needs both of her intermediates."""
    return client_ca.create_child_ca().create_child_ca().issue_cert("alice")


@pytest.fixture(scope="module")
def chain(alice):
    return [blob.bytes() for blob in alice.cert_chain_pems]


@pytest.fixture(scope="module")
def key(alice):
    return alice.private_key_pem.bytes()


@pytest.fixture
def client(session, server, bundle):
    def client(*parts, password=None):
        cert = ClientCert(*parts, password=password)
        return session.get(server.url, verify=bundle, cert=cert).json()["client"]

    return client


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_text(form, client, alice, chain, key, leaf, write):
    def saved(data):
        return FORMS[form](data.decode())

    certificates = b"".join(chain)
    assert client(saved(key + certificates)) == "alice"
    assert client(write(saved(certificates)), write(saved(key))) == "alice"
    for locked in (encrypted_key(alice), encrypted_key(alice, form=LEGACY)):
        assert client(certificates, saved(locked), password="sesame") == "alice"
    with pytest.raises(SSLError, match="password is wrong"):
        client(certificates, saved(encrypted_key(alice)), password="barley")
    with pytest.raises(SSLError, match="does not match"):
        client(saved(certificates), saved(leaf.private_key_pem.bytes()))


@pytest.mark.parametrize(
    "wrap",
    [
        "{}".format,
        "'{}'".format,
        "\ufeff{}".format,
        " {}\r\n".format,
        lambda text: text.rstrip("=").replace("+", "-").replace("/", "_"),
    ],
)
def test_base64_as_a_string(wrap, client, alice, chain, key):
    def encoded(data):
        return wrap(base64.b64encode(data).decode())

    assert client(encoded(as_pkcs12(alice)), password="sesame") == "alice"
    assert client(encoded(b"".join(chain)), encoded(key)) == "alice"
    with pytest.raises(OSError, match=r"holds no|name no file"):
        client(encoded(base64.b64encode(key + b"".join(chain))))


def test_a_chain_in_any_order(client, chain, key, client_ca, leaf, session, serve, bundle):
    old = serve(maximum_version=ssl.TLSVersion.TLSv1_2)
    for order in itertools.permutations([*chain, pem(client_ca)]):
        cert = ClientCert(key + b"".join(order))
        assert session.get(old.url, verify=bundle, cert=cert).json()["client"] == "alice"
    stranger = leaf.cert_chain_pems[0].bytes()
    assert client(stranger + b"".join(reversed(chain)), key) == "alice"
    with pytest.raises(SSLError, match="does not match"):
        client(stranger + b"".join(chain[1:]), key)


def test_the_search_for_the_leaf_is_bounded(client, chain, key, ca):
    others = [ca.issue_cert(f"host{n}").cert_chain_pems[0].bytes() for n in range(12)]
    with pytest.raises(SSLError, match="the 10 likeliest certificates"):
        client(b"".join(others + chain), key)


@pytest.mark.parametrize("encoding", ["PEM", "DER"])
def test_a_pkcs7_chain(encoding, client, chain, key):
    assert client(as_pkcs7(chain[::-1], encoding), key) == "alice"
    with pytest.raises(SSLError, match="private key"):
        client(as_pkcs7(chain, encoding))


@refused_login
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda text: textwrap.indent(text, "  ").encode(), None),
        (lambda text: text.replace("\n", "\\n").encode(), None),
        (lambda text: b"\xef\xbb\xbf" + text.encode(), None),
        (lambda text: as_pkcs7([text.encode()], "PEM"), None),
        (lambda text: text.replace("CERTIFICATE", "TRUSTED CERTIFICATE").encode(), None),
        (lambda text: text.encode("utf-16"), "not PEM"),
        (ssl.PEM_cert_to_DER_cert, "not PEM"),
        (lambda text: b"issuer " + text.encode(), None),
        (lambda text: text.replace("-----", "\u2014\u2013").encode(), "not PEM"),
        (lambda text: "\n".join(text.splitlines()[1:-1]).encode(), "not PEM"),
        (lambda text: text.partition("\n")[2].encode(), "not PEM"),
        (lambda text: block("CERTIFICATE", b"\x30\x03\x02\x01\x00"), "damaged"),
    ],
)
def test_an_intermediate_is_sent_or_named(spoil, cause, client, chain, key):
    certificates = chain[0] + chain[1] + spoil(chain[2].decode())
    if cause is None:
        assert client(certificates, key) == "alice"
    else:
        with pytest.raises(SSLError, match=cause):
            client(certificates, key)


def test_text_that_openssl_passes_over_still_logs_in(client, chain, key):
    notes = b"<html>Bag Attributes /* {localKeyID}: 01\n"
    parameters = block("EC PARAMETERS", bytes.fromhex("06082a8648ce3d030107"))
    assert (
        client(notes + b"".join(chain), parameters + key + b"-----END PUBLIC KEY-----") == "alice"
    )


@needs_openssl
def test_the_empty_password(client, chain, key, write):
    locked = openssl("pkcs8", "-topk8", "-in", write(key), "-v2", "aes256", "-passout", "pass:")
    assert client(b"".join(chain), locked, password="") == "alice"
    with pytest.raises(SSLError, match="password is wrong"):
        client(b"".join(chain), locked, password="sesame")
    arguments = "-export", "-in", write(key + b"".join(chain)), "-passout", "pass:"
    assert client(openssl("pkcs12", *arguments), password="") == "alice"


@needs_openssl
@pytest.mark.parametrize("restriction", [(), ("-pkeyopt", "rsa_pss_keygen_md:sha256")])
def test_an_rsa_pss_key_in_pkcs12(restriction, client, client_ca, write):
    key = write(openssl("genpkey", "-algorithm", "RSA-PSS", *restriction))
    request = write(openssl("req", "-new", "-key", key, "-subj", "/CN=pss"))
    issuer = "-CA", write(pem(client_ca)), "-CAkey", write(client_ca.private_key_pem.bytes())
    names = "-extfile", write(b"subjectAltName=DNS:pss"), "-set_serial", "1"
    cert = write(openssl("x509", "-req", "-in", request, *issuer, *names))
    data = openssl("pkcs12", "-export", "-in", cert, "-inkey", key, "-passout", "pass:sesame")
    try:
        assert client(data, password="sesame") == "pss"
    except SSLError as error:  # Not every version of cryptography reads such a key.
        assert "cryptography cannot" in str(error)


@needs_openssl
def test_pkcs12_that_cryptography_cannot_parse_is_not_blamed_on_the_password(
    client, client_ca, write, tmp_path
):
    """Its certificate spells out critical=FALSE, which DER leaves out and OpenSSL accepts."""
    issued = client_ca.issue_cert("alice")
    old = x509.load_pem_x509_certificate(issued.cert_chain_pems[0].bytes())
    constraints = bytes.fromhex("0603551d130101")
    signed = old.tbs_certificate_bytes.replace(constraints + b"\xff", constraints + b"\0")
    signature = private_key(client_ca).sign(signed, ec.ECDSA(hashes.SHA256()))
    algorithm = der.children(old.public_bytes(serialization.Encoding.DER), 2)[1].whole
    certificate = der.encode(der.SEQUENCE, signed + algorithm + der.encode(3, b"\0" + signature))
    both = write(issued.private_key_pem.bytes() + block("CERTIFICATE", certificate))
    path = write(openssl("pkcs12", "-export", "-in", both, "-passout", "pass:sesame"), "my.p12")
    try:
        assert client(path, password="sesame") == "alice"
        pytest.skip("this version of cryptography parses it")
    except SSLError as error:
        message = str(error).replace(path, "my.p12")
    assert ("password" in message, "-legacy" in message) == (False, True)
    conversion = shlex.split(message.partition("Convert it: ")[2])
    passwords = "-passin", "pass:sesame", "-passout", "pass:sesame"
    subprocess.run([*conversion, *passwords], cwd=tmp_path, check=True)
    assert client(tmp_path / "client.pem", password="sesame") == "alice"


@needs_openssl
@has_openssl_3
@pytest.mark.parametrize(
    ("command", "cipher"),
    [
        ("pkcs8 -topk8 -v1 PBE-MD5-DES", "DES"),
        ("pkcs8 -topk8 -v1 PBE-SHA1-RC2-40", "RC2"),
        ("pkcs8 -topk8 -v2 rc2-cbc", "RC2"),
        ("pkcs8 -topk8 -v2 des-cbc -outform DER", "DES"),
        ("ec -des", "DES-CBC"),
    ],
)
def test_an_old_cipher_is_named_with_a_command_that_works(
    command, cipher, client, chain, key, write, tmp_path
):
    options = "-provider", "legacy", "-provider", "default", "-passout", "pass:sesame"
    path = write(openssl(*command.split(), "-in", write(key), *options), "my old.key")
    try:
        assert client(b"".join(chain), path, password="sesame") == "alice"
        pytest.skip("this OpenSSL has its legacy provider on")
    except SSLError as error:
        message = str(error)
    assert cipher[:3] in message
    assert "password is wrong" not in message
    conversion = shlex.split(message.partition("convert it: ")[2])
    passwords = "-passin", "pass:sesame", "-passout", "pass:sesame"
    subprocess.run([*conversion, *passwords], cwd=tmp_path, check=True)
    assert client(b"".join(chain), tmp_path / "key.pem", password="sesame") == "alice"


@pytest.mark.parametrize("start", [b"\xfe\xed\xfe\xed", b"\xce\xce\xce\xce"])
def test_a_java_keystore(start, client, chain, write, session, server, bundle):
    data = start + b"\0\0\0\2" + ssl.PEM_cert_to_DER_cert(chain[0].decode())
    path = write(data, "my keys.jks")
    for source in (path, base64.b64encode(data).decode()):
        with pytest.raises(SSLError, match=r"Java keystore.*keytool -importkeystore"):
            client(source, password="changeit")
    with pytest.raises(SSLError, match="Java keystore") as raised:
        session.get(server.url, verify=bundle, cert=path)
    assert shlex.quote(path) in str(raised.value)


@pytest.mark.parametrize(
    ("password", "cause"),
    [(b"s\xe9same", "not UTF-8"), ("s\udce9same", "not UTF-8"), ("a\0b", "null byte")],
)
def test_a_password_that_pkcs12_cannot_have(password, cause, client, alice):
    with pytest.raises(SSLError, match=cause):
        client(as_pkcs12(alice), password=password)


def test_other_keys_that_cannot_be_used(client, alice, chain):
    for data, password, cause in [
        (encrypted_key(alice), "x" * 2000, "over 1024 bytes"),
        (block("OPENSSH PRIVATE KEY", b"openssh-key-v1"), None, "ssh-keygen"),
        (block("PRIVATE KEY", b"\x30\x03\x02\x01\x00"), None, "key"),
        (block("ENCRYPTED PRIVATE KEY", b"\x30\x00"), "sesame", "damaged"),
    ]:
        with pytest.raises(SSLError, match=cause):
            client(b"".join(chain), data, password=password)


def test_a_plain_cert_path_is_not_repaired(session, server, bundle, chain, key, write):
    for form in ("UTF-16", "base64", "indented"):
        path = write(FORMS[form]((key + b"".join(chain)).decode()))
        with pytest.raises(SSLError, match=r"Pass it as cert=cachedssl\.ClientCert"):
            session.get(server.url, verify=bundle, cert=path)
    with pytest.raises(SSLError, match="does not match"):
        session.get(server.url, verify=bundle, cert=write(key + b"".join(reversed(chain))))
    assert server.log == []


@pytest.mark.parametrize("seed", range(4))
def test_damage_gives_a_context_or_an_error_without_the_key(seed, alice, chain, key):
    rng = random.Random(seed)
    text = (key + b"".join(chain)).decode()
    sound = [as_pkcs12(alice, None), *(form(text) for form in FORMS.values())]
    outcomes = set()
    for _ in range(100):
        data = rng.choice(sound)
        start = rng.randrange(len(data))
        junk = rng.choice([b"", b"\n", b"-----", b"\\", b"\0", bytes(rng.sample(range(256), 3))])
        data = data[:start] + junk + data[start + rng.choice([0, 1, 2, 64, 9999]) :]
        try:
            cachedssl.get_context(os.path.dirname(__file__), ClientCert(data))
        except SSLError as error:
            assert key.decode().splitlines()[1][20:40] not in str(error)
            outcomes.add("refused")
        else:
            outcomes.add("loaded")
    assert outcomes == {"loaded", "refused"}


def as_text(issued):
    return issued.private_key_and_cert_chain_pem.bytes().decode()


@pytest.mark.parametrize("is_above", [True, False])
@pytest.mark.parametrize(
    "turn_off",
    [
        lambda text: textwrap.indent(text, "  "),
        lambda text: textwrap.indent(text, "\t"),
        lambda text: textwrap.indent(text, "# "),
        lambda text: text.replace("\n", "\\n").join(['OLD="', '"\n']),
        lambda text: f"/*\n{text}*/\n",  # This does not turn it off for OpenSSL.
    ],
)
def test_a_client_cert_is_the_identity_that_the_plain_path_is(
    turn_off, is_above, client, client_ca, server, bundle, write
):
    old, new = turn_off(as_text(client_ca.issue_cert("old"))), as_text(client_ca.issue_cert("new"))
    data = (old + new if is_above else new + old).encode()
    path = write(data)
    plain = requests.get(server.url, verify=bundle, cert=path).json()["client"]
    assert plain == ("old" if is_above and old.startswith("/*") else "new")
    assert [client(path), client(data), client(path, path)] == [plain] * 3


def test_a_renewed_certificate_comes_before_an_indented_one_with_the_same_key(
    client, client_ca, write
):
    new = client_ca.issue_cert("alice")
    expired = changed_leaf(client_ca, new, end=-60).cert_chain_pems[0].bytes().decode()
    assert client(write((textwrap.indent(expired, "  ") + as_text(new)).encode())) == "alice"


@pytest.mark.parametrize("form", [serialization.PrivateFormat.PKCS8, LEGACY])
def test_an_unused_encrypted_key_is_passed_over(form, both, alice, leaf, server, bundle, write):
    unused, plain = encrypted_key(leaf, form=form), as_text(alice).encode()
    indented = textwrap.indent(unused.decode(), " ").encode()
    for path in (write(plain + unused), write(indented + plain)):
        assert (
            both(lambda s, p=path: s.get(server.url, verify=bundle, cert=p).json()["client"])
            == "alice"
        )
    with pytest.raises(SSLError, match="encrypted"):
        cachedssl.get_context(bundle, write(unused + plain))


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_the_other_fields_of_a_json_secret_mean_nothing(encoding, indent, client, chain, key):
    pair = {"cert": b"".join(chain).decode(), "key": key.decode()}
    leaf = base64.b64encode(ssl.PEM_cert_to_DER_cert(chain[0].decode())).decode()
    for other in (leaf, [leaf], "https://a.test/#1", 'a; "b" /* c', "C:\\certs\\", {"n": None}):
        for secret in ({"x5c": other, **pair}, {**pair, "x5c": other}):
            assert client(json.dumps(secret, indent=indent).encode(encoding)) == "alice"
    with pytest.raises(SSLError, match="holds no PEM certificate"):
        client(json.dumps({"x5c": leaf, "key": pair["key"]}).encode(encoding))
    cut = {"x5c": leaf, **pair, "cert": pair["cert"][:-30]}
    with pytest.raises(SSLError, match="damaged or truncated"):
        client(json.dumps(cut, indent=indent).encode(encoding))


def test_a_vault_reply_works_if_it_has_one_key(client, alice, chain, key, client_ca):
    leaf, *issuers = (each.decode().strip() for each in chain)
    data = {"ca_chain": issuers, "certificate": leaf, "issuing_ca": issuers[0]}
    reply = {"lease_id": "", "data": {**data, "private_key": key.decode().strip()}}
    assert client(json.dumps(reply)) == client(json.dumps(reply).replace("+", "\\u002B")) == "alice"
    reply["previous"] = as_text(client_ca.issue_cert("old"))
    with pytest.raises(SSLError, match="several private keys"):
        client(json.dumps(reply))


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
        ((write(ssl.PEM_cert_to_DER_cert(bob.decode())), key), 0, "not plain PEM"),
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


@refused_login
@pytest.mark.parametrize(
    "turn_off",
    [
        lambda text: f"# {text}",
        lambda text: textwrap.indent(text, "// "),
        lambda text: '# OLD="{}"\n'.format(text.replace("\n", "\\n")),
    ],
)
def test_an_intermediate_that_is_commented_out_is_not_sent(turn_off, client, chain, key):
    assert client(b"".join(chain), key) == "alice"
    certificates = chain[0] + chain[1] + turn_off(chain[2].decode()).encode()
    with pytest.raises(requests.ConnectionError) as raised:
        client(certificates, key)
    assert "Cannot use" not in str(raised.value)  # It is the server that refuses.
