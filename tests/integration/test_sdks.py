"""Real SDKs on loopback, with dummy credentials. Each makes ten new connections."""

import json

import botocore.config
import botocore.exceptions
import botocore.session
import cloudscraper
import kubernetes.client
import pytest
import requests
import sentry_sdk
import urllib3
from azure.core import exceptions as azure_exceptions
from azure.core.pipeline.transport import HttpRequest, RequestsTransport

import cachedssl

from ..servers import Origin
from ..support import der


class Closing(Origin):
    def reply(self, status=200, **headers):
        super().reply(status, Connection="close", **headers)


def with_botocore(url, bundle):
    config = botocore.config.Config(retries={"total_max_attempts": 1})
    client = botocore.session.Session().create_client(
        "s3", "us-east-1", None, True, bundle, url, "dummy", "dummy", config=config
    )
    return lambda: json.load(client.get_object(Bucket="bucket", Key="key")["Body"])


def with_kubernetes(url, bundle):
    configuration = kubernetes.client.Configuration(host=url)
    configuration.ssl_ca_cert, configuration.retries = bundle, 0

    def call():
        with kubernetes.client.ApiClient(configuration) as client:
            return client.rest_client.pool_manager.request("GET", url).json()

    return call


def with_cloudscraper(url, bundle):
    scraper = cloudscraper.create_scraper()
    return lambda: scraper.get(url, verify=bundle).json()


def with_azure(url, bundle):
    def call():
        with RequestsTransport(connection_verify=bundle) as transport:
            return json.loads(transport.send(HttpRequest("GET", url)).text())

    return call


SDKS = {
    with_botocore: botocore.exceptions.SSLError,
    with_kubernetes: urllib3.exceptions.MaxRetryError,
    with_cloudscraper: requests.exceptions.SSLError,
    with_azure: azure_exceptions.ServiceRequestError,
}


@pytest.mark.parametrize(("is_installed", "expected"), [(False, 10), (True, 1)])
@pytest.mark.parametrize("sdk", SDKS)
def test_loads_and_verdicts(sdk, is_installed, expected, serve, other_server, ca, bundle, loads):
    if is_installed:
        cachedssl.install()
    call = sdk(serve(handler=Closing).url, bundle)
    assert [call()["connection"] for _ in range(10)] == list(range(1, 11))
    assert loads.count(bundle) == expected
    for refused in (other_server, serve(ca.issue_cert("elsewhere.test"))):
        with pytest.raises(SDKS[sdk], match=r"(?i)certificate|match"):
            sdk(refused.url, bundle)()
        assert refused.log == []


@pytest.mark.parametrize(("is_installed", "expected"), [(False, 10), (True, 1)])
def test_sentry(is_installed, expected, serve, other_server, bundle, loads):
    def send(server, count):
        dsn = server.url.replace("//", "//dummy@") + "/1"
        client = sentry_sdk.Client(dsn, ca_certs=bundle, default_integrations=False)
        for _ in range(count):
            client.capture_event({"message": "hello"})
            client.flush(30)
        client.close()
        return len(server.log)

    if is_installed:
        cachedssl.install()
    assert (send(serve(handler=Closing), 10), loads.count(bundle)) == (10, expected)
    assert send(other_server, 1) == 0


def test_each_new_scraper_loads_twice_and_the_report_says_why(server, bundle, loads):
    cachedssl.install(other_clients=True)
    for _ in range(3):
        with cloudscraper.create_scraper() as scraper:
            scraper.get(server.url, verify=bundle)
    assert loads == ["system", bundle] * 3
    assert "each load was for a new ssl_context" in str(cachedssl.report())


# Each SDK as its own quick start makes it: the job, and the loads of three jobs.
QUICK_STARTS = {
    "azure.core": ("azure.core.PipelineClient(url).send_request(HttpRequest('GET', url))", 1),
    "boto3": ("boto3.client('s3', endpoint_url=url).get_object(Bucket='bucket', Key='key')", 1),
    "kubernetes": ("kubernetes.config.load_kube_config(cluster(url)); list_pods()", 1),
    "openai": ("openai.OpenAI(base_url=url).get('/models', cast_to=str)", 1),
    "sentry_sdk": ("sentry_sdk.init(url.replace('//', '//dummy@') + '/1'); send_event()", 1),
    # Beside its requests client, it makes an async one with a context of its own.
    "stripe": ("stripe.StripeClient('k', base_addresses={'api': url}).raw_request('get', '/')", 4),
}


@pytest.mark.parametrize("sdk", QUICK_STARTS)
def test_a_quick_start(sdk, script, server, other_server, bundle, tmp_path):
    job, expected = QUICK_STARTS[sdk]
    result = script(
        f"""
        import contextlib, json, cachedssl, {sdk}
        from azure.core.rest import HttpRequest
        if {sdk == "stripe"}:
            stripe.ca_bundle_path = CA
        if {sdk == "sentry_sdk"}:
            import aiohttp  # Its init() would, and importing that loads the system store twice.

        def cluster(url):
            clusters = [{{"name": "c", "cluster": {{"server": url, "certificate-authority": CA}}}}]
            contexts = [{{"name": "c", "context": {{"cluster": "c"}}}}]
            config = {{"clusters": clusters, "contexts": contexts, "current-context": "c"}}
            with open(os.environ["KUBECONFIG"], "w") as file:
                json.dump(config, file)
            return file.name

        def list_pods():
            kubernetes.client.CoreV1Api().list_pod_for_all_namespaces()

        def send_event():
            sentry_sdk.capture_message("hello")
            sentry_sdk.flush(30)

        count_loads()
        cachedssl.install(other_clients=True)
        for url in (URL, URL, URL, OTHER_URL):
            if url == OTHER_URL:
                print(len(loads))
            with contextlib.suppress(Exception):  # Our server's answer is not what they expect.
                {job}
        """,
        KUBECONFIG=tmp_path / "kube",
        AWS_MAX_ATTEMPTS=1,
        **dict.fromkeys(("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"), bundle),
        **dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "OPENAI_API_KEY"), "dummy"),
    )
    assert (int(result.stdout), len(server.log), other_server.log) == (expected, 3, [])


@pytest.mark.parametrize(
    ("stale", "skipped"),
    [
        ({}, "botocore.httpsession: SSLError"),
        ({"AWS_PROFILE": "gone"}, "botocore.httpsession: ProfileNotFound"),
        ({"SSL_CERT_FILE": "/no/such.pem"}, "httpx: FileNotFoundError"),
    ],
)
def test_a_library_that_cannot_be_warmed_is_skipped(stale, skipped, script, ca, write):
    result = script(
        """
        import boto3, cachedssl, httpx, requests
        cachedssl.install(other_clients=True)
        cachedssl.warm_up(os.environ["DER"])
        before = cachedssl.report().loads
        assert trusts(requests, URL, verify=os.environ["DER"])
        assert not trusts(requests, OTHER_URL, verify=os.environ["DER"])
        assert cachedssl.report().loads == before
        """,
        DER=write(der(ca)),
        **stale,
    )
    assert f"warm_up skipped {skipped}" in result.stderr
