"""Libraries other than requests, each as a function that turns a job into `get(url) -> body`."""

import itertools
import os
import threading

TIMEOUT = 120
LIVE_CLIENTS = 100


def httpx_get(job):
    import httpx

    os.environ["SSL_CERT_FILE"] = job["bundle"]
    return lambda url: httpx.get(url, timeout=TIMEOUT).raise_for_status().content


def urlopen(job):
    """With a new opener: from Python 3.12, urlopen keeps the first one's context."""
    from urllib.request import build_opener

    def get(url):
        with build_opener().open(url, timeout=TIMEOUT) as response:
            return response.read()

    os.environ["SSL_CERT_FILE"] = job["bundle"]
    return get


def urllib3_default(job):
    """A new PoolManager for each request, on the system store."""
    import urllib3

    def get(url):
        # None is urllib3's own default. Debian's package names a file there.
        with urllib3.PoolManager(ca_certs=None) as manager:
            response = manager.request("GET", url, retries=False, timeout=TIMEOUT)
        if response.status != 200:
            raise RuntimeError(f"status {response.status}")
        return response.data

    return get


def boto3_per_task(job):
    import boto3

    session, making = boto3.Session("dummy", "dummy", region_name="us-east-1"), threading.Lock()

    def get(url):
        with making:  # A boto3 Session is not thread-safe.
            client = session.client("s3", endpoint_url=url, verify=job["bundle"])
        body = client.get_object(Bucket="bucket", Key="key")["Body"].read()
        client.close()
        return body

    return get


def mixed(job):
    import requests

    def with_requests(url):
        response = requests.get(url, verify=job["bundle"], timeout=TIMEOUT)
        response.raise_for_status()
        return response.content

    turns = itertools.cycle([with_requests, boto3_per_task(job), httpx_get(job), urlopen(job)])
    return lambda url: next(turns)(url)


def live_httpx(job, count=LIVE_CLIENTS):
    """Each has made a request, and holds no connection."""
    import httpx

    os.environ["SSL_CERT_FILE"] = job["bundle"]
    headers = {"Connection": "close"}
    clients = itertools.cycle([httpx.Client(headers=headers) for _ in range(count)])

    def get(url):
        return next(clients).get(url, timeout=TIMEOUT).raise_for_status().content

    for _ in range(count):
        get(job["urls"][0])
    return get


def one_botocore_client(job):
    import botocore.config
    import botocore.session

    client = botocore.session.Session().create_client(
        "s3",
        "us-east-1",
        endpoint_url=job["urls"][0],
        verify=job["bundle"],
        aws_access_key_id="dummy",
        aws_secret_access_key="dummy",
        config=botocore.config.Config(max_pool_connections=job["threads"]),
    )

    def ask_to_close(request, **_):
        request.headers["Connection"] = "close"

    client.meta.events.register("before-send", ask_to_close)
    return lambda url: client.get_object(Bucket="bucket", Key="key")["Body"].read()


STYLES = {
    "httpx": httpx_get,
    "urlopen": urlopen,
    "urllib3": urllib3_default,
    "boto3": boto3_per_task,
    "mixed": mixed,
    "live-httpx": live_httpx,
    "botocore": one_botocore_client,
}
