"""other_clients=True for botocore. The plain library is the oracle."""

import json
import ssl
import sys

import boto3
import botocore.httpsession
import pytest
from botocore.config import Config
from botocore.exceptions import BotoCoreError

import cachedssl

from ..clients import EveryClient, as_plain, is_success, verdict
from ..support import collect_garbage, outcome, pem, said, together, unverified

pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")


@pytest.fixture(scope="session")
def aws():
    session = boto3.Session("dummy", "dummy", region_name="us-east-1")
    session.client("s3", endpoint_url="https://localhost")  # Threads would race to load its data.
    return session


@pytest.fixture
def new(aws, bundle):
    class Client:
        def __init__(self, server, verify=bundle, **options):
            config = Config(retries={"total_max_attempts": 1}, **options)
            self.client = aws.client("s3", endpoint_url=server.url, verify=verify, config=config)
            self.session = self.client._endpoint.http_session
            self.context = self.session._manager.connection_pool_kw["ssl_context"]
            self.client.meta.events.register("before-send", ask_to_close)

        def get(self):
            try:
                return json.load(self.client.get_object(Bucket="bucket", Key="key")["Body"])
            finally:
                self.session.close()

    def ask_to_close(request, **_):
        request.headers["Connection"] = "close"

    yield Client
    collect_garbage()


class TestBotocore(EveryClient):
    pass


@unverified
def test_verify_false_and_identities(new, server, other_server, identity):
    alice, bob = identity("alice"), identity("bob")

    def scenario():
        certs = alice, None, bob, (alice[0], bob[1])
        results = [verdict(new(server, client_cert=cert).get) for cert in certs]
        results.append(verdict(new(other_server, verify=False, client_cert=bob).get))
        return [*results, verdict(new(other_server).get)]

    names = [result["client"] if is_success(result) else "no" for result in as_plain(scenario)]
    assert names == ["alice", None, "bob", "no", "bob", "no"]


def test_one_client_under_threads_with_an_identity(new, server, identity, loads):
    with cachedssl.install(other_clients=True):
        client = new(server, client_cert=identity("alice")).client
        bodies = together(8, lambda _: client.get_object(Bucket="bucket", Key="key")["Body"].read())
    assert [json.loads(body)["client"] for body in bodies] == ["alice"] * 8
    assert len(loads) == 1


@pytest.mark.parametrize("variable", ["AWS_CA_BUNDLE", "REQUESTS_CA_BUNDLE"])
def test_warm_up_loads_the_configured_bundle_and_the_given_one(
    variable, new, server, other_server, bundle, other_bundle, loads, monkeypatch
):
    monkeypatch.setenv(variable, bundle)
    with cachedssl.install(other_clients=True):
        cachedssl.warm_up(other_bundle)
        loads.clear()
        assert is_success(verdict(new(server).get))
        assert is_success(verdict(new(other_server, verify=other_bundle).get))
        assert not is_success(verdict(new(other_server).get))
    assert loads == []


def test_an_identity_rotates_at_the_next_connection(new, server, client_ca, write):
    def scenario():
        names, client = [], new(server, client_cert=write(b"", "identity.pem"))
        for name in ("alice", "bob"):
            write(client_ca.issue_cert(name).private_key_and_cert_chain_pem.bytes(), "identity.pem")
            names += [client.get()["client"], client.get()["client"]]
        return names

    assert as_plain(scenario) == ["alice", "alice", "bob", "bob"]


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1"])
def test_a_proxy_with_its_own_ca(new, host, proxy, server, other_server, other_ca, identity, write):
    middle = proxy("https", other_ca.issue_cert("localhost", "127.0.0.1"), host)
    options = {"proxies": middle.proxies, "client_cert": identity("alice")}
    own = {"proxies_config": {"proxy_ca_bundle": write(pem(other_ca))}}

    def scenario():
        results = [verdict(new(each, **options, **own).get) for each in (server, other_server)]
        return [*results, verdict(new(server, **options).get)]

    results = as_plain(scenario)
    assert list(map(is_success, results)) == [True, False, False]
    assert {entry["client"] for entry in middle.log} == {None}


@pytest.mark.parametrize("name", ["create_urllib3_context", "DEFAULT_CIPHERS"])
def test_a_patch_decides(new, name, serve, monkeypatch):
    server, cipher = serve(maximum_version=ssl.TLSVersion.TLSv1_2), "ECDHE-ECDSA-AES128-GCM-SHA256"
    stock = botocore.httpsession.create_urllib3_context
    cachedssl.install(other_clients=True)
    earlier = new(server)
    assert new(server).get()["cipher"] != cipher
    patch = cipher if name == "DEFAULT_CIPHERS" else lambda: stock(ciphers=cipher)
    monkeypatch.setattr(botocore.httpsession, name, patch)
    assert new(server).get()["cipher"] == cipher
    cachedssl.cache_clear()
    assert earlier.get()["cipher"] != cipher


def test_without_the_option_the_report_names_it(new, server, caplog):
    cachedssl.install()
    for _ in range(10):
        new(server).get()
    text = str(cachedssl.report())
    assert "10 CA loads" in text
    assert "9 more times: each load was for a new ssl_context" in text
    assert "nothing to save" not in text
    (message,) = said(caplog)
    assert "other_clients=True" in message


def test_an_identity_that_is_replaced_as_it_loads_is_the_one_sent(new, server, client_ca, write):
    def replace(frame, event, function):
        if event == "c_call" and function.__name__ == "load_cert_chain" and frame_is_ours(frame):
            sys.setprofile(None)
            save("bob")

    def frame_is_ours(frame):
        return "_clients" in frame.f_code.co_filename

    def save(name):
        return write(client_ca.issue_cert(name).private_key_and_cert_chain_pem.bytes(), "id.pem")

    cachedssl.install(other_clients=True)
    client = new(server, client_cert=save("alice"))
    sys.setprofile(replace)
    try:
        assert client.get()["client"] == "bob"
    finally:
        sys.setprofile(None)


def test_a_password_reaches_openssl(new, server, bundle, identity):
    def scenario():
        client = new(server, client_cert=alice)
        client.get()
        return outcome(client.context.load_cert_chain, *alice, password=1234)

    alice = identity("alice")
    assert as_plain(scenario) == "TypeError"


@pytest.mark.parametrize("first", ["other CAs", "a write"])
def test_a_load_that_another_thread_overtakes_is_not_lost(
    first, new, server, other_server, other_bundle, loads
):
    def overtake(source):
        if len(loads) == 1:
            together(1, lambda _: changes[first](client.context))

    changes = {
        "other CAs": lambda context: context.load_verify_locations(other_bundle),
        "a write": lambda context: context.set_ciphers("DEFAULT"),
    }
    cachedssl.install(other_clients=True)
    client, loads.before = new(server), overtake
    assert is_success(verdict(client.get))
    assert len(client.context.get_ca_certs()) == (2 if first == "other CAs" else 1)


@pytest.mark.parametrize("is_installed", [False, True])
def test_a_client_cert_object_is_never_ignored(is_installed, new, server, identity, proxy):
    if is_installed:
        cachedssl.install(other_clients=True)
    alice, tunnel = identity("alice"), proxy("https")
    assert new(server, client_cert=alice).get()["client"] == "alice"
    with pytest.raises(ValueError, match="not enough values to unpack"):
        new(server, client_cert=cachedssl.ClientCert(*alice))
    for_proxy = {"proxy_client_cert": cachedssl.ClientCert(*alice)}
    client = new(server, proxies=tunnel.proxies, proxies_config=for_proxy)
    with pytest.raises(BotoCoreError, match="Invalid configuration value"):
        client.get()
    assert (len(server.log), tunnel.log) == (1, [])
