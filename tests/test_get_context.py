import os
import ssl
import urllib.error
import urllib.request

import pytest
import requests
import urllib3

import cachedssl

from .support import (
    URLLIB3,
    der,
    trusts,
)


def test_it_is_real_and_shared_with_the_adapter(session, server, bundle, loads):
    context = cachedssl.get_context(bundle)
    assert isinstance(context, ssl.SSLContext)
    assert (context.check_hostname, context.verify_mode) == (True, ssl.CERT_REQUIRED)
    assert cachedssl.get_context(bundle) is context
    assert loads == [bundle]
    assert trusts(session, server.ip_url, verify=bundle)
    assert loads == [bundle] * (2 if URLLIB3 < (2, 0) else 1)  # 1.x checks host names itself.


def test_true_resolves_as_in_requests_get(
    ca, other_ca, client_ca, write, bundle, other_bundle, monkeypatch
):
    def anchors():
        assert cachedssl.get_context(None) is cachedssl.get_context()
        return cachedssl.get_context().get_ca_certs(binary_form=True)

    monkeypatch.setattr(requests.adapters, "DEFAULT_CA_BUNDLE_PATH", write(der(client_ca)))
    assert anchors() == [der(client_ca)]
    monkeypatch.setenv("CURL_CA_BUNDLE", other_bundle)
    assert anchors() == [der(other_ca)]
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", bundle)
    assert anchors() == [der(ca)]
    assert cachedssl.get_context(False).verify_mode == ssl.CERT_NONE


def with_urllib(url, context):
    with urllib.request.urlopen(url, context=context, timeout=30) as response:
        return response.read()


def with_urllib3(url, context):
    with urllib3.PoolManager(ssl_context=context, retries=False) as manager:
        return manager.request("GET", url).data


@pytest.mark.parametrize("get", [with_urllib, with_urllib3])
def test_other_clients_check_chain_and_name(get, server, other_server, serve, ca, bundle, identity):
    context = cachedssl.get_context(bundle, identity("alice"))
    assert b'"client": "alice"' in get(server.url, context)
    for refused in (other_server, serve(ca.issue_cert("elsewhere.test"))):
        with pytest.raises(
            (urllib.error.URLError, urllib3.exceptions.SSLError), match="VERIFY_FAILED"
        ):
            get(refused.url, context)


def test_a_repeated_write_does_nothing(bundle):
    context = cachedssl.get_context(bundle, configure=lambda c: c.set_ciphers("ECDHE+AESGCM"))
    context.verify_mode = ssl.CERT_REQUIRED
    context.check_hostname = True
    context.options |= ssl.OP_NO_COMPRESSION
    context.set_alpn_protocols(["http/1.1"])
    context.set_ciphers("ECDHE+AESGCM")
    assert context.check_hostname


@pytest.mark.parametrize(
    "change",
    [
        lambda c: setattr(c, "check_hostname", False),
        lambda c: setattr(c, "verify_mode", ssl.CERT_OPTIONAL),
        lambda c: setattr(c, "options", 0),
        lambda c: setattr(c, "maximum_version", ssl.TLSVersion.TLSv1_2),
        lambda c: setattr(c, "keylog_filename", "/no/such"),
        lambda c: setattr(c, "anything", 1),
        lambda c: delattr(c, "_repeats"),
        lambda c: c.set_alpn_protocols(["h2"]),
        lambda c: c.set_ciphers("ALL"),
        lambda c: c.set_ecdh_curve("prime256v1"),
        lambda c: c.set_default_verify_paths(),
        lambda c: c.load_default_certs(),
        lambda c: c.load_verify_locations(requests.certs.where()),
        lambda c: c.load_cert_chain("/no/such"),
    ],
)
def test_any_other_write_raises(change, bundle, ca):
    context = cachedssl.get_context(bundle)
    with pytest.raises(RuntimeError, match=r"shared.*configure="):
        change(context)
    assert context.check_hostname
    assert context.get_ca_certs(binary_form=True) == [der(ca)]


def test_a_frozen_context_does_not_take_a_replaced_identity_for_a_repeat(bundle, identity):
    cert, key = map(os.path.realpath, identity("alice"))
    context = cachedssl.get_context(bundle, (cert, key))
    for path, source in zip((cert, key), identity("bob")):
        os.replace(source, path)
    with pytest.raises(RuntimeError, match="is shared"):
        context.load_cert_chain(cert, key, b"")
