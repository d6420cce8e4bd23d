"""The same case through stock requests and through each of our modes."""

import inspect
import os
import ssl
from pathlib import Path

import pytest
import requests
import urllib3
from requests.adapters import HTTPAdapter

import cachedssl

from .support import (
    URLLIB3,
    changed_leaf,
    crl_pem,
    eventually,
    needs_key_log,
    pem,
    refused_login,
    run_python,
    stock_fails_to_load,
    trusted_pem,
    unverified,
    without_alt_names,
)

pytestmark = unverified


def status(url, **kwargs):
    return lambda session: session.get(url, **kwargs).status_code


@pytest.mark.parametrize(
    ("name", "host", "expected"),
    [
        ("localhost", "localhost", 200),
        ("localhost", "LOCALHOST", 200),
        ("127.0.0.1", "127.0.0.1", 200),
        ("localhost", "127.0.0.1", "SSLError"),
        ("127.0.0.1", "localhost", "SSLError"),
        ("127.0.0.2", "127.0.0.1", "SSLError"),
        ("elsewhere.test", "localhost", "SSLError"),
        ("*.localhost", "localhost", "SSLError"),
    ],
)
@pytest.mark.usefixtures("small_system_store")
def test_names(both, serve, ca, bundle, name, host, expected):
    url = f"https://{host}:{serve(ca.issue_cert(name)).port}"
    assert both(status(url, verify=bundle)) == expected
    assert both(status(url, verify=False)) == 200


@pytest.mark.filterwarnings("ignore:Certificate for localhost has no")
def test_a_common_name_alone(both, serve, ca, bundle):
    server = serve(without_alt_names(ca, ca.issue_cert("x.test", common_name="localhost")))
    assert both(status(server.url, verify=bundle)) == (200 if URLLIB3 < (2, 0) else "SSLError")


@pytest.mark.parametrize(
    ("start", "end", "expected"), [(-2, 2, 200), (-4, -2, "SSLError"), (2, 4, "SSLError")]
)
def test_validity_period(both, serve, ca, leaf, bundle, start, end, expected):
    server = serve(changed_leaf(ca, leaf, start=start * 86400, end=end * 86400))
    assert both(status(server.url, verify=bundle)) == expected


def test_chains(both, serve, ca, bundle, other_bundle, write):
    intermediate = ca.create_child_ca()
    leaf = intermediate.issue_cert("localhost")
    whole = serve(leaf)
    assert both(status(whole.url, verify=bundle)) == 200
    assert both(status(whole.url, verify=other_bundle)) == "SSLError"
    # Whether an intermediate may be an anchor depends on urllib3's flags.
    assert both(status(whole.url, verify=write(pem(intermediate)))) in (200, "SSLError")
    del leaf.cert_chain_pems[1:]
    leaf.private_key_and_cert_chain_pem = type(leaf.private_key_pem)(
        leaf.private_key_pem.bytes() + leaf.cert_chain_pems[0].bytes()
    )
    assert both(status(serve(leaf).url, verify=bundle)) == "SSLError"


@stock_fails_to_load
def test_what_a_bundle_may_hold(both, server, ca, other_ca, leaf, write):
    for data, expected in [
        (trusted_pem(ca, for_servers=True), 200),
        (trusted_pem(ca, for_servers=False), "SSLError"),
        (trusted_pem(ca, for_servers=False) + pem(ca), "SSLError"),
        (pem(ca) + crl_pem(ca, leaf), 200),  # Stock loads a CRL but sets no flag to check it.
        (crl_pem(ca), "SSLError"),
        ("# Főtanúsítvány\n".encode() + pem(ca), 200),
        (b"\xef\xbb\xbf" + pem(ca).replace(b"\n", b"\r\n"), 200),
        (leaf.private_key_pem.bytes() + pem(ca), 200),
        (pem(other_ca) + pem(ca).decode().encode("utf-16"), "SSLError"),
        (pem(other_ca) + b"  " + pem(ca).replace(b"\n", b"\n  "), "SSLError"),
        (b"", "SSLError"),
    ]:
        assert both(status(server.url, verify=write(data))) == expected


def test_directories(both, server, ca, other_ca, hashed, write):
    assert both(status(server.url, verify=hashed(ca))) == 200
    assert both(status(server.url, verify=hashed(other_ca, "other"))) == "SSLError"
    for name in ("unhashed/ca.pem", "misnamed/00000000.0"):
        assert both(status(server.url, verify=str(Path(write(pem(ca), name)).parent))) == "SSLError"


@pytest.mark.parametrize("verify", [0, ""])
def test_other_false_values_of_verify(both, server, verify):
    assert both(status(server.url, verify=verify)) == 200


@pytest.mark.parametrize("version", ["TLSv1_2", "TLSv1_3"])
def test_what_is_negotiated(both, serve, bundle, version):
    server = serve(maximum_version=ssl.TLSVersion[version])

    def negotiated(session):
        seen = session.get(server.url, verify=bundle).json()
        return seen["version"], seen["cipher"], seen["alpn"]

    assert both(negotiated)[0] == version.replace("_", ".")


@pytest.mark.filterwarnings("ignore:ssl.TLSVersion.TLSv1_1 is deprecated")
def test_an_obsolete_protocol_is_refused(both, serve, bundle):
    old = ssl.TLSVersion.TLSv1_1
    server = serve(minimum_version=old, maximum_version=old)
    server.context.set_ciphers("ALL:@SECLEVEL=0")
    assert both(status(server.url, verify=bundle)) == "SSLError"


@pytest.mark.parametrize("verifies", [True, False])
def test_context_settings(both, server, bundle, verifies):
    def settings(session):
        with session.get(server.url, verify=verifies and bundle, stream=True) as response:
            context = response.raw._connection.sock.context
        names = ["options", "verify_flags", "verify_mode", "check_hostname", "protocol"]
        names += ["minimum_version", "maximum_version", "post_handshake_auth"]
        names += ["hostname_checks_common_name"]
        return {
            "ciphers": context.get_ciphers(),
            **{name: getattr(context, name) for name in names},
        }

    assert both(settings)["verify_mode"] == (ssl.CERT_REQUIRED if verifies else ssl.CERT_NONE)


@needs_key_log
def test_key_log_set_after_the_cache_is_warm(both, server, bundle, tmp_path, monkeypatch):
    both(status(server.url, verify=bundle))

    def logs_keys(session):
        path = tmp_path / f"keys{len(server.log)}"
        monkeypatch.setenv("SSLKEYLOGFILE", str(path))
        session.get(server.url, verify=bundle)
        return path.exists() and "CLIENT_TRAFFIC_SECRET" in path.read_text()

    assert both(logs_keys)


@pytest.mark.skipif(URLLIB3 >= (2, 0), reason="urllib3 2 has no DEFAULT_CIPHERS")
def test_default_ciphers_patched_after_the_cache_is_warm(both, serve, bundle, monkeypatch):
    server = serve(maximum_version=ssl.TLSVersion.TLSv1_2)
    assert both(status(server.url, verify=bundle)) == 200
    monkeypatch.setattr(urllib3.util.ssl_, "DEFAULT_CIPHERS", "ECDHE-RSA-AES128-GCM-SHA256")
    assert both(status(server.url, verify=bundle)) == "SSLError"


def test_missing_files(both, server, bundle, identity):
    (cert, key), missing = identity("alice"), os.path.normpath("/no/such")
    for arguments, role in [
        ({"verify": missing}, "a suitable TLS CA certificate bundle"),
        ({"verify": Path(missing)}, "a suitable TLS CA certificate bundle"),
        ({"verify": bundle, "cert": missing}, "the TLS certificate file"),
        ({"verify": False, "cert": (missing, key)}, "the TLS certificate file"),
        ({"verify": bundle, "cert": (cert, missing)}, "the TLS key file"),
    ]:
        expected = f"OSError: Could not find {role}, invalid path: {missing}"
        assert both(status(server.url, **arguments)) == expected


def test_redirects_uploads_and_streams(both, server, bundle):
    def exchange(session):
        session.verify = bundle
        redirected = session.get(f"{server.url}/redirect")
        uploaded = session.post(server.url, data=iter([b"ab", b"cd"])).json()
        streamed = session.get(f"{server.url}/halves", stream=True)
        first = streamed.raw.read(5)
        server.gate.set()
        connections = {redirected.json()["connection"], uploaded["connection"]}
        return len(redirected.history), uploaded["body"], first, streamed.content, len(connections)

    assert both(exchange) == (1, "abcd", b"first", b"later", 1)


def test_retries(both, server, bundle):
    def after(*script):
        def action(session):
            server.script[:] = script
            return session.get(server.url, verify=bundle).status_code

        return action

    retry = urllib3.Retry(2, status_forcelist=[503])
    assert both(after("unavailable", "drop"), max_retries=retry) == 200
    assert both(after(*["unavailable"] * 3), max_retries=retry) == "RetryError"
    cachedssl.cache_clear()
    assert both(after("drop")) == "ConnectionError"


def test_timeouts(both, server, bundle):
    assert both(status(server.url, verify=bundle, timeout=30)) == 200
    assert both(status(f"{server.url}/wait", verify=bundle, timeout=(30, 0.05))) == "ReadTimeout"


def test_closing_a_session_closes_its_connections(server, bundle):
    with cachedssl.Session() as session:
        idle = session.get(server.url, verify=bundle)
        assert len(server.open) == 1
    assert eventually(lambda: not server.open)
    with cachedssl.Session() as session:
        busy = session.get(f"{server.url}/halves", verify=bundle, stream=True)
    server.gate.set()
    assert (idle.ok, busy.content) == (True, b"firstlater")
    assert eventually(lambda: not server.open)


def test_the_adapter_has_stocks_arguments_and_defaults():
    stock = inspect.signature(HTTPAdapter).parameters.values()
    ours = list(inspect.signature(cachedssl.CachedSSLAdapter).parameters.values())[: len(stock)]
    assert [p.name for p in ours] == [p.name for p in stock]
    for name in ("_pool_connections", "_pool_maxsize", "_pool_block", "max_retries"):
        adapters = requests.adapters.HTTPAdapter(), cachedssl.Session().adapters["https://"]
        assert len({repr(getattr(adapter, name)) for adapter in adapters}) == 1
    with pytest.raises(TypeError, match="pool_size"):
        cachedssl.CachedSSLAdapter(pool_size=3)


@refused_login
@unverified
def test_verify_false_completes_a_clients_chain_from_the_system_store(
    both, server, client_ca, other_bundle, write, monkeypatch
):
    middle = client_ca.create_child_ca()
    alice = middle.issue_cert("alice")
    cert = write(alice.private_key_pem.bytes() + alice.cert_chain_pems[0].bytes())

    def client(session):
        try:
            return session.get(server.url, verify=False, cert=cert).json()["client"]
        except requests.ConnectionError:
            return "refused"

    for store, expected in ((write(pem(middle)), "alice"), (other_bundle, "refused")):
        monkeypatch.setenv("SSL_CERT_FILE", store)
        assert both(client) == expected


@pytest.mark.skipif(not (2, 0) <= URLLIB3 <= (2, 6), reason="needs urllib3 2.0 to 2.6")
def test_a_common_name_is_refused_where_openssl_cannot_ignore_it(serve, server, ca, bundle):
    nameless = serve(without_alt_names(ca, ca.issue_cert("x.test", common_name="localhost")))
    result = run_python(
        """
        import os, _ssl
        del _ssl.HOSTFLAG_NEVER_CHECK_SUBJECT
        import cachedssl, requests
        from tests.support import trusts
        for make in (requests.Session, cachedssl.Session):
            urls = os.environ["URLS"].split()
            print([trusts(make(), url, verify=os.environ["CA"]) for url in urls])
        assert cachedssl.cache_info().misses == 1
        """,
        URLS=f"{server.url} {nameless.url}",
        CA=bundle,
    )
    assert result.stdout.splitlines() == ["[True, False]"] * 2
