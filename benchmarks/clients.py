"""Each client, as a function that turns a job into `get(url) -> body`.

A job's `style` says how the program uses its library: "call" is the one-shot function, "fresh" is
a new Session per request, and the rest keep one client. Imports are late, since a worker has only
its own client's packages and gevent must patch first.
"""

import io
import itertools
import threading
from functools import partial

from . import sdks
from .sdks import TIMEOUT

IDLE_SECONDS = 600  # A worker rests while the others take their turn, as no real client would.


def checked(status, body):
    if status != 200:
        raise RuntimeError(f"status {status}")
    return body


def stock(job):
    if job["style"] in sdks.STYLES:
        return sdks.STYLES[job["style"]](job)
    import requests

    return _requests_like(job, requests, requests.Session)


def adapter(job, **options):
    import cachedssl

    if job["style"] in ("call", "grequests", "futures", "ciphers", *sdks.STYLES):
        cachedssl.install(**options)
        return stock(job)
    return _requests_like(job, None, partial(cachedssl.Session, **options))


def other_clients(job):
    return adapter(job, other_clients=True)


def one_httpx_client(job):
    return sdks.live_httpx(job, count=1)


def shared(job, **options):
    import logging

    logging.getLogger("cachedssl").setLevel(logging.ERROR)  # Behind a proxy it warns, as it should.
    limits = {"idle_timeout": IDLE_SECONDS, "max_age": IDLE_SECONDS}
    return adapter(job, share_connections=True, **limits, **options)


def tunnels(job):
    return shared(job, share_tunnels=True)


def unchecked(job):
    """The floor for a new connection: one global context, whatever `verify` and `cert` say."""
    import requests
    from requests.adapters import HTTPAdapter
    from urllib3.util.ssl_ import create_urllib3_context

    context = create_urllib3_context()
    context.load_verify_locations(job["bundle"])
    if job["cert"]:
        context.load_cert_chain(job["cert"])
    if job["pyopenssl"]:  # It refuses urllib3's repeated writes to a context that has been used.
        context.set_alpn_protocols(["http/1.1"])
        type(context).__setattr__ = type(context).set_alpn_protocols = lambda *args: None

    def cert_verify(self, conn, url, verify, cert):
        conn.ca_certs = conn.cert_file = None
        conn.conn_kw["ssl_context"] = context

    if job["style"] != "fresh":
        HTTPAdapter.cert_verify = cert_verify
        return stock(job)
    return _requests_like(
        job, requests, _mounting(type("Adapter", (HTTPAdapter,), {"cert_verify": cert_verify}))
    )


def hand_written(job):
    from .hand_written import HandWrittenAdapter

    return _requests_like(job, None, _mounting(HandWrittenAdapter))


def warm(job):
    """The floor for requests: one Session, with a pool that fits the threads and origins."""
    import requests

    sized = partial(requests.adapters.HTTPAdapter, max(10, len(job["urls"])), job["threads"])
    return _requests_like({**job, "style": "session"}, requests, _mounting(sized))


def one_adapter(job):
    """A new Session for each request, on one pool that nobody closes."""
    import requests

    adapter = requests.adapters.HTTPAdapter(pool_maxsize=job["threads"])
    adapter.close = lambda: None
    return _requests_like({**job, "style": "fresh"}, requests, _mounting(lambda: adapter))


def niquests(job):
    import niquests

    sizes = {"pool_connections": max(10, len(job["urls"])), "pool_maxsize": job["threads"]}
    return _requests_like(job, niquests, partial(niquests.Session, **sizes))


def httpx(job):
    import httpx

    options = {"verify": _context(job), "proxy": job["proxy"], "timeout": TIMEOUT}
    if job["style"] == "call":
        send = partial(httpx.get, **options)
    else:
        limits = httpx.Limits(
            max_connections=None, max_keepalive_connections=None, keepalive_expiry=IDLE_SECONDS
        )
        send = httpx.Client(limits=limits, **options).get
    return lambda url: _body(send(url))


def aiohttp(job):
    import aiohttp

    options = {"ssl": _context(job), "proxy": job["proxy"]}
    sessions = []

    async def get(url):
        if job["style"] == "call":
            request = aiohttp.ClientSession()
            async with request, request.get(url, **options) as response:
                return checked(response.status, await response.read())
        if not sessions:
            connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=IDLE_SECONDS)
            sessions.append(aiohttp.ClientSession(connector=connector))
        async with sessions[0].get(url, **options) as response:
            return checked(response.status, await response.read())

    return get


def curl_cffi(job):
    import curl_cffi

    options = {
        "verify": job["bundle"],
        "cert": job["cert"],
        "proxy": job["proxy"],
        "timeout": TIMEOUT,
    }
    if job["style"] == "call":
        return lambda url: _body(curl_cffi.get(url, **options))
    limit = {curl_cffi.CurlOpt.MAXCONNECTS: len(job["urls"])}
    session = curl_cffi.Session(curl_options=limit, **options)
    return lambda url: _body(session.get(url))


def pycurl(job):
    import pycurl

    local = threading.local()

    def get(url):
        curl = getattr(local, "curl", None)
        if curl is None:
            curl = pycurl.Curl()
            options = {"CAINFO": job["bundle"], "SSLCERT": job["cert"], "PROXY": job["proxy"]}
            options.update(TIMEOUT=TIMEOUT, NOSIGNAL=1, MAXCONNECTS=len(job["urls"]))
            for name, value in options.items():
                if value:
                    curl.setopt(getattr(pycurl, name), value)
            if job["style"] != "call":
                local.curl = curl
        body = io.BytesIO()
        curl.setopt(pycurl.URL, url)
        curl.setopt(pycurl.WRITEDATA, body)
        curl.perform()
        return checked(curl.getinfo(pycurl.RESPONSE_CODE), body.getvalue())

    return get


def _requests_like(job, module, new_session):
    options = {"verify": job["verify"], "cert": job["cert"], "timeout": TIMEOUT}
    if job["proxy"]:
        options["proxies"] = {"https": job["proxy"]}

    def with_fresh_session(url):
        with new_session() as session:
            return _body(session.get(url, **options))

    def download(url):
        with new_session() as session, session.get(url, stream=True, **options) as response:
            size = sum(map(len, response.iter_content(256 * 1024)))
        if size != int(response.headers["Content-Length"]):
            raise RuntimeError("the download was cut short")
        return checked(response.status_code, b"1")

    if job["style"] == "call":
        return lambda url: _body(module.get(url, **options))
    if job["style"] == "grequests":
        import grequests

        return lambda url: _body(grequests.get(url, **options).send().response)
    if job["style"] == "futures":
        from requests_futures.sessions import FuturesSession

        futures = FuturesSession(max_workers=job["threads"])
        return lambda url: _body(futures.get(url, **options).result())
    if job["style"] == "tenants":
        return _tenants(job, new_session, options)
    if job["style"] == "identities":
        return _identities(job, new_session, options)
    if job["style"] in ("session", "ciphers"):
        session = new_session()
        if job["style"] == "ciphers":
            from urllib3.util.ssl_ import create_urllib3_context

            context = create_urllib3_context(ciphers="ECDHE+AESGCM:ECDHE+CHACHA20")
            session.adapters["https://"].init_poolmanager(10, 10, ssl_context=context)
        return lambda url: _body(session.get(url, **options))
    return {"fresh": with_fresh_session, "download": download}[job["style"]]


def _tenants(job, new_session, options):
    """Each Session has connected before the first round's clock starts."""
    tenants = itertools.cycle([(new_session(), cert) for cert in job["tenants"]])

    def get(url):
        session, cert = next(tenants)
        return _body(session.get(url, **{**options, "cert": tuple(cert)}))

    for _ in job["tenants"]:
        get(job["urls"][0])
    return get


def _identities(job, new_session, options):
    """A new Session for each request. The cache is full before the first round's clock starts."""
    import logging

    logging.getLogger("cachedssl").setLevel(logging.ERROR)  # It warns of the size, as it should.
    certs = itertools.cycle(job["tenants"])

    def get(url):
        with new_session() as session:
            return _body(session.get(url, **{**options, "cert": tuple(next(certs))}))

    for _ in job["tenants"]:
        get(job["urls"][0])
    return get


def _mounting(new_adapter):
    import requests

    def new_session():
        session = requests.Session()
        session.mount("https://", new_adapter())
        return session

    return new_session


def _context(job):
    import ssl

    context = ssl.create_default_context(cafile=job["bundle"])
    if job["cert"]:
        context.load_cert_chain(job["cert"])
    return context


def _body(response):
    return checked(response.status_code, response.content)
