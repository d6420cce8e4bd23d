"""ClientCert."""

import logging
import os
import re
import ssl
import sys
import traceback
from pathlib import Path

import pytest
import requests
import trustme
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from requests.adapters import HTTPAdapter

import cachedssl
from cachedssl import ClientCert

from .support import (
    as_pkcs12,
    encrypted_key,
    eventually,
    in_manager,
    mounted,
    private_key,
    reissue,
    run_python,
)

SSLError = requests.exceptions.SSLError
PKCS8, LEGACY = serialization.PrivateFormat.PKCS8, serialization.PrivateFormat.TraditionalOpenSSL


def chain(leaf):
    return b"".join(blob.bytes() for blob in leaf.cert_chain_pems)


def der_chain(leaf):
    return b"".join(ssl.PEM_cert_to_DER_cert(b.bytes().decode()) for b in leaf.cert_chain_pems)


def der_key(leaf, form=PKCS8, password=None):
    lock = (
        serialization.BestAvailableEncryption(password)
        if password
        else serialization.NoEncryption()
    )
    return private_key(leaf).private_bytes(serialization.Encoding.DER, form, lock)


FORMS = {
    "PEM": lambda leaf: (chain(leaf), leaf.private_key_pem.bytes(), None),
    "combined": lambda leaf: (leaf.private_key_and_cert_chain_pem.bytes(), None, None),
    "encrypted": lambda leaf: (chain(leaf), encrypted_key(leaf), "sesame"),
    "legacy": lambda leaf: (chain(leaf) + encrypted_key(leaf, form=LEGACY), None, b"sesame"),
    "DER": lambda leaf: (der_chain(leaf), der_key(leaf), None),
    "legacy DER": lambda leaf: (chain(leaf), der_key(leaf, LEGACY), None),
    "encrypted DER": lambda leaf: (der_chain(leaf), der_key(leaf, password=b"sesame"), "sesame"),
    "PKCS#12": lambda leaf: (as_pkcs12(leaf, "sésame".encode()), None, "sésame"),
    "open PKCS#12": lambda leaf: (as_pkcs12(leaf, None), None, None),
}


@pytest.fixture(scope="module")
def alice(client_ca):
    return client_ca.create_child_ca().issue_cert("alice")  # The server needs its chain.


@pytest.fixture
def client(session, server, bundle):
    return lambda cert: session.get(server.url, verify=bundle, cert=cert).json()["client"]


@pytest.mark.parametrize("place", ["data", "path"])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_logs_in_and_only_with_its_password(
    form, place, client, server, alice, write, loads
):
    *parts, password = FORMS[form](alice)
    if place == "path":
        parts = [part and Path(write(part)) for part in parts]
    assert [client(ClientCert(*parts, password=password)) for _ in "ab"] == ["alice"] * 2
    assert (len(loads), server.log[-1]["connection"]) == (1, 1)
    for wrong, cause in (("barley", "password is wrong"), (None, "password")) * bool(password):
        with pytest.raises(SSLError, match=cause):
            client(ClientCert(*parts, password=wrong))
    assert (client(None), len(server.log)) == (None, 3)


def test_an_rsa_key_as_der(client, client_ca):
    leaf = client_ca.issue_cert("rsa", key_type=trustme.KeyType.RSA)
    assert client(ClientCert(chain(leaf), der_key(leaf, LEGACY))) == "rsa"


def test_equal_material_shares_a_context(alice, bundle, write):
    data = chain(alice) + encrypted_key(alice)
    certs = [ClientCert(data, password="sesame"), ClientCert(data.decode(), password=b"sesame")]
    assert len(set(certs)) == 1
    certs.append(ClientCert(write(data), password="sesame"))
    assert len({cachedssl.get_context(bundle, cert) for cert in certs}) == 1


def test_on_a_session_and_under_install(server, serve, bundle, alice):
    cert = ClientCert(as_pkcs12(alice), password="sesame")
    with cachedssl.Session() as session:
        session.cert = cert
        assert session.get(server.url, verify=bundle).json()["client"] == "alice"
        assert session.get(serve(None).url).ok
    with cachedssl.install():
        assert requests.get(server.url, verify=bundle, cert=cert).json()["client"] == "alice"
        assert requests.get(serve(None).url, cert=cert).ok


def test_its_files_rotate(client, server, client_ca, write):
    path = write(b"")
    cert = ClientCert(path, password="sesame")
    for name in ("alice", "bob"):
        Path(path).write_bytes(as_pkcs12(client_ca.issue_cert(name)))
        assert client(cert) == name
    assert eventually(lambda: len(server.open) == 1)


def test_a_key_is_part_of_the_cache_key(client, identity):
    (cert, key), (_, other_key) = identity("alice"), identity("bob")
    for make in (tuple, lambda parts: ClientCert(*parts)):
        assert client(make([cert, key])) == "alice"
        with pytest.raises(SSLError, match="does not match"):
            client(make([cert, other_key]))


def test_a_request_never_goes_out_without_it(server, bundle, alice):
    def refuse(adapter):
        with mounted(adapter) as session, pytest.raises(SSLError, match="cannot apply ClientCert"):
            session.get(server.url, verify=bundle, cert=ClientCert(*FORMS["PEM"](alice)[:2]))

    refuse(HTTPAdapter())
    refuse(type("Own", (cachedssl.CachedSSLAdapter,), {"cert_verify": lambda *args: None})())
    cachedssl.install()
    refuse(in_manager(HTTPAdapter, assert_hostname=False)())
    assert server.log == []


def test_errors_name_the_cause_and_no_secret(client, alice, ca, caplog):
    caplog.set_level(logging.DEBUG)
    key = alice.private_key_pem.bytes()
    bare = "".join(key.decode().splitlines()[1:-1])
    shown = [repr(ClientCert(chain(alice), key, password="sesame"))]
    assert client(ClientCert(chain(alice), key, password="sesame")) == "alice"
    for cert, second, cause in [
        (key, None, "no PEM certificate"),
        (chain(alice), None, "no PEM private key"),
        (chain(alice), bare[:-20], "DER is damaged"),
        (chain(alice), key[:90], "truncated"),
        (chain(alice), der_key(alice)[:-1], "DER is damaged"),
        (chain(alice), ca.private_key_pem.bytes(), "does not match"),
        (as_pkcs12(alice)[:-9], None, "damaged"),
        (b"", None, "no PEM certificate"),
    ]:
        broken = ClientCert(cert, second, password="ses" + "ame")
        with pytest.raises(SSLError, match=cause) as raised:
            client(broken)
        shown += [repr(broken), *traceback.format_exception(raised.type, raised.value, raised.tb)]
    text = "".join([*shown, caplog.text, str(cachedssl.report())])
    assert "sesame" not in text
    assert bare[10:50] not in text
    with pytest.raises(OSError, match=r"find the TLS key file, invalid path: /no/such\.key"):
        client(ClientCert(chain(alice), "/no/such.key"))


@pytest.mark.parametrize("arguments", [{"cert": None}, {"key": 1}, {"password": 1234}])
def test_bad_arguments_fail_at_construction(arguments):
    with pytest.raises(TypeError, match=f"{next(iter(arguments))} must be"):
        ClientCert(**{"cert": "a.pem", **arguments})


@pytest.mark.parametrize("system", ["memory files", "pipes", "neither"])
def test_no_unencrypted_key_reaches_a_disk(system, client, alice, monkeypatch):
    if system != "memory files":
        monkeypatch.delattr(os, "memfd_create", raising=False)
    if system == "neither":
        monkeypatch.setattr("cachedssl._tls.client_cert.path_to", lambda *args: None)
    load, on_disk = ssl.SSLContext.load_cert_chain, {}

    def spy(self, *arguments):
        on_disk.update(
            (p, Path(p).read_text()) for p in arguments[:2] if not re.match("/dev/fd/|/proc/", p)
        )
        load(self, *arguments)

    monkeypatch.setattr(ssl.SSLContext, "load_cert_chain", spy)
    for form in ("combined", "PKCS#12", "legacy"):
        *parts, password = FORMS[form](alice)
        assert client(ClientCert(*parts, password=password)) == "alice"
    with pytest.raises(SSLError, match="password is wrong"):
        client(ClientCert(parts[0], password="barley"))
    keys = [text.splitlines()[0] for text in on_disk.values() if "PRIVATE KEY" in text]
    needs_a_disk = system == "neither" or sys.platform == "win32"
    assert keys == ["-----BEGIN ENCRYPTED PRIVATE KEY-----"] * (3 if needs_a_disk else 0)
    assert not any(map(os.path.exists, on_disk))


def test_where_keys_need_a_disk_each_fault_has_its_own_cause(client, alice, write, monkeypatch):
    monkeypatch.setattr("cachedssl._tls.client_cert.path_to", lambda *args: None)
    key = alice.private_key_pem.bytes()
    with pytest.raises(SSLError, match="no PEM private key"):
        client(ClientCert(chain(alice), password="sesame"))
    monkeypatch.setitem(sys.modules, "cryptography.hazmat.primitives.serialization.pkcs12", None)
    assert client(ClientCert(chain(alice), write(key))) == "alice"
    cachedssl.cache_clear()
    with pytest.raises(SSLError, match=r"a key that is held in memory.*needs the cryptography"):
        client(ClientCert(chain(alice), key))


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX: /dev/fd")
def test_only_pkcs12_needs_the_extra(alice, bundle, write):
    result = run_python(
        """
        import os, sys
        sys.modules["cryptography"] = None
        from cachedssl import ClientCert, get_context
        ca, cert, key, p12 = os.environ["FILES"].split()
        get_context(ca, ClientCert(cert, key, password="sesame"))
        try:
            get_context(ca, ClientCert(p12, password="sesame"))
        except OSError as error:
            print(error)
        """,
        FILES=" ".join(
            [bundle, *map(write, (*FORMS["encrypted DER"](alice)[:2], as_pkcs12(alice)))]
        ),
    )
    assert "cachedssl[pkcs12]" in result.stdout


@pytest.mark.parametrize("make", [str, ClientCert])
def test_configure_can_allow_a_weak_key(make, server, bundle, client_ca, write):
    def weaken(context):
        context.set_ciphers("DEFAULT:@SECLEVEL=1")

    key = rsa.generate_private_key(65537, 1024)
    certificate = reissue(client_ca, chain(client_ca.issue_cert("old")), key=key)
    plain = key.private_bytes(serialization.Encoding.PEM, PKCS8, serialization.NoEncryption())
    cert = make(write(certificate + plain))
    weaken(server.context)
    with cachedssl.Session(configure=weaken) as session:
        assert session.get(server.url, verify=bundle, cert=cert).json()["client"] == "old"
    if getattr(cachedssl.get_context(bundle), "security_level", 0) >= 2:
        for configure in (None, id):
            with pytest.raises(SSLError, match=r"too weak.*SECLEVEL"):
                cachedssl.get_context(bundle, cert, configure=configure)
