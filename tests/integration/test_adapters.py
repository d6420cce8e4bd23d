"""Published adapters and auth handlers, under install()."""

import base64
import socketserver
import ssl
import tempfile
import threading
from urllib.parse import quote

import pytest
import requests
import requests_unixsocket
import spnego
from cachecontrol import CacheControlAdapter
from requests_cache import CacheMixin
from requests_ntlm import HttpNtlmAuth
from requests_pkcs12 import Pkcs12Adapter
from requests_toolbelt.adapters.fingerprint import FingerprintAdapter
from requests_toolbelt.adapters.host_header_ssl import HostHeaderSSLAdapter
from requests_toolbelt.adapters.socket_options import TCPKeepAliveAdapter
from requests_toolbelt.adapters.source import SourceAddressAdapter
from requests_toolbelt.adapters.ssl import SSLAdapter

import cachedssl

from ..servers import Origin
from ..support import as_pkcs12, fingerprint, mounted, pem, trusts


class Both(CacheControlAdapter, cachedssl.CachedSSLAdapter):
    pass


class BothReversed(cachedssl.CachedSSLAdapter, CacheControlAdapter):
    pass


@pytest.fixture
def installed():
    cachedssl.install(share_connections=True)


@pytest.mark.parametrize("adapter", [CacheControlAdapter, Both, BothReversed])
def test_cachecontrol(adapter, server, other_server, bundle, loads):
    if adapter is CacheControlAdapter:
        cachedssl.install()
    for _ in range(2):
        with mounted(adapter(max_retries=0)) as session:
            answers = [session.get(f"{server.url}/cacheable", verify=bundle) for _ in "ab"]
            assert [answer.from_cache for answer in answers] == [False, True]
            assert not trusts(session, other_server.url, verify=bundle)
    assert loads == [bundle]


@pytest.mark.parametrize(
    "adapter", [TCPKeepAliveAdapter, lambda: SourceAddressAdapter("127.0.0.1")]
)
def test_socket_adapters_share_only_with_their_like(
    adapter, installed, server, other_server, bundle, loads
):
    assert requests.get(server.url, verify=bundle).json()["connection"] == 1
    for _ in range(2):
        with mounted(adapter()) as session:
            assert session.get(server.url, verify=bundle).json()["connection"] == 2
            assert not trusts(session, other_server.url, verify=bundle)
    assert loads == [bundle]


def test_fingerprint_adapter(installed, server, leaf, bundle):
    assert trusts(requests, server.url, verify=bundle)
    for pin, verdict in ((fingerprint(leaf), True), ("00" * 32, False)):
        with mounted(FingerprintAdapter(pin)) as session:
            assert trusts(session, server.url, verify=bundle) is verdict


def test_host_header_adapter(installed, serve, ca, bundle):
    url = serve(ca.issue_cert("elsewhere.test")).url
    with mounted(HostHeaderSSLAdapter()) as session:
        assert trusts(session, url, verify=bundle, headers={"Host": "elsewhere.test"})
        assert not trusts(session, url, verify=bundle, headers={"Host": "wrong.test"})
        assert not trusts(session, url, verify=bundle)
    assert not trusts(requests, url, verify=bundle)


@pytest.mark.filterwarnings("ignore:.*ssl_version.*")
def test_ssl_adapter(installed, server, bundle):
    with mounted(SSLAdapter(ssl.PROTOCOL_TLSv1_2)) as session:
        assert session.get(server.url, verify=bundle).json()["version"] == "TLSv1.2"
    assert requests.get(server.url, verify=bundle).json()["version"] == "TLSv1.3"


def test_pkcs12_adapter(installed, server, other_server, client_ca, bundle):
    data = as_pkcs12(client_ca.issue_cert("alice"))
    with mounted(Pkcs12Adapter(pkcs12_data=data, pkcs12_password="sesame")) as session:
        assert session.get(server.url, verify=bundle).json()["client"] == "alice"
        assert not trusts(session, other_server.url, verify=bundle)
    assert requests.get(server.url, verify=bundle).json()["client"] is None


def test_unix_socket_adapter(installed):
    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            while self.rfile.readline().strip():
                pass
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi")

    with tempfile.TemporaryDirectory() as directory:  # pytest's paths are too long for a socket.
        path = f"{directory}/socket"
        with socketserver.UnixStreamServer(path, Handler) as server:
            threading.Thread(target=server.handle_request, daemon=True).start()
            with requests_unixsocket.Session() as session:
                assert session.get(f"http+unix://{quote(path, safe='')}/").text == "hi"
    assert cachedssl.cache_info().misses == 0


class NtlmOrigin(Origin):
    def on_login(self):
        token = self.headers.get("Authorization", "").partition(" ")[2]
        challenge = "NTLM"
        if token and not self.is_challenged:
            self.is_challenged = spnego.server(
                protocol="ntlm", options=spnego.NegotiateOptions.use_ntlm
            )
            challenge += (
                " " + base64.b64encode(self.is_challenged.step(base64.b64decode(token))).decode()
            )
        elif token:
            self.is_challenged.step(base64.b64decode(token))
            self.user = self.seen["user"] = self.is_challenged.client_principal
        self.reply(200 if self.user else 401, WWW_Authenticate=challenge)


def test_a_real_ntlm_handshake_completes_and_is_not_lent(
    installed, serve, bundle, write, monkeypatch
):
    monkeypatch.setenv("NTLM_USER_FILE", write(b"CORP:alice:sesame\n"))
    url = f"{serve(handler=NtlmOrigin).url}/login"
    with requests.Session() as session:
        seen = session.get(url, verify=bundle, auth=HttpNtlmAuth("CORP\\alice", "sesame")).json()
        assert seen["user"] == "CORP\\alice"
        assert requests.get(url, verify=bundle).status_code == 401


def test_a_mixin_that_reads_the_signature_passes_every_keyword_on(serve, other_server, ca):
    class Caching(CacheMixin, cachedssl.Session):
        pass

    def tls_1_3(context):
        context.minimum_version = ssl.TLSVersion.TLSv1_3

    with Caching(backend="memory", configure=tls_1_3, extra_ca=pem(ca), max_retries=3) as session:
        assert session.get_adapter("https://").max_retries.total == 3
        assert trusts(session, serve().url)
        assert not trusts(session, serve(maximum_version=ssl.TLSVersion.TLSv1_2).url)
        assert not trusts(session, other_server.url)
