"""What is measured, and for whom."""

from typing import NamedTuple, Optional


class Client(NamedTuple):
    label: str
    function: str  # In clients.py.
    peer: Optional[str] = None  # Its key in peers.PEERS.
    style: Optional[str] = None  # In place of the workload's.


class Workload(NamedTuple):
    title: str
    style: str
    clients: tuple
    threads: Optional[int] = None  # In place of --threads.
    default_bundle: bool = False
    origins: int = 1
    mtls: bool = False
    proxy: bool = False
    cold: bool = False
    is_distant: bool = False  # Behind the relay that delays each packet.
    tenants: int = 0
    pyopenssl: bool = False
    is_paced: bool = False  # One request a second, in place of as many as fit in a round.
    trust: str = "bundle"  # What `verify` is: the lab's "bundle" or "directory", or "nothing".
    store: Optional[str] = None  # The system store's layout, from STORE_LAYOUTS.
    needs: Optional[str] = None  # A peer whose environment every client runs in.

    def peer_of(self, client):
        """The peer whose environment `client` runs in, or None for this one."""
        return client.peer or self.needs


STOCK = Client("plain requests", "stock")
CACHED = Client("cachedssl", "adapter")
SHARED = Client("cachedssl, shared connections", "shared")
TUNNELS = Client("cachedssl, shared tunnels", "tunnels")
UNCHECKED = Client("floor: unchecked global context", "unchecked")
HAND_WRITTEN = Client("a hand-written adapter", "hand_written")
WARM = Client("floor: one warm Session", "warm")
ONE_ADAPTER = Client("floor: new Sessions on one long-lived adapter", "one_adapter")
CONTROL = Client("control: plain requests again", "stock")
PLAIN = Client("the plain library", "stock")
PLAIN_CONTROL = Client("control: the plain library again", "stock")
OTHER_CLIENTS = Client("cachedssl, other clients", "other_clients")
ONE_HTTPX = Client("floor: one httpx client", "one_httpx_client")
WITHDRAWN = Client("requests 2.32.4", "stock", "requests-2.32.4")

OURS = (STOCK, CACHED, SHARED)
LIBRARIES = ("niquests", "httpx", "aiohttp", "curl_cffi", "pycurl")
ONE_SHOT = tuple(Client(f"{name}, one-shot", name, name, "call") for name in LIBRARIES)
LONG_LIVED = tuple(
    Client(f"{name}, long-lived client", name, name, "session") for name in LIBRARIES
)
EVERYONE = (*OURS, UNCHECKED, WARM, WITHDRAWN, *ONE_SHOT, *LONG_LIVED)

WORKLOADS = {
    "default-bundle": Workload(
        "A new Session per request, default bundle",
        "fresh",
        (*OURS, UNCHECKED, WITHDRAWN),
        default_bundle=True,
    ),
    "custom-bundle": Workload(
        "A new Session per request, custom bundle",
        "fresh",
        (*OURS, UNCHECKED, HAND_WRITTEN, WITHDRAWN),
    ),
    "get": Workload(
        "Unmodified requests.get, with and without install()",
        "call",
        (*OURS, UNCHECKED, ONE_ADAPTER, *EVERYONE[4:]),
    ),
    "warm": Workload("One warm Session", "session", (*OURS, CONTROL, *LONG_LIVED), threads=1),
    "small-pool": Workload(
        "One Session under more threads than its pool", "session", (*OURS, WARM, WITHDRAWN)
    ),
    "crawl": Workload(
        "One Session crawling 50 origins", "session", (*OURS, WITHDRAWN, *LONG_LIVED), origins=50
    ),
    "mtls": Workload("requests.get with a client certificate", "call", EVERYONE, mtls=True),
    "proxy": Workload(
        "requests.get through an HTTP proxy", "call", (*OURS, TUNNELS, *EVERYONE[3:]), proxy=True
    ),
    "scraper": Workload(
        "A new Session per job, 50 ms from the server",
        "fresh",
        (*OURS, WARM, *ONE_SHOT),
        threads=20,
        is_distant=True,
    ),
    "tenants": Workload(
        "500 warm Sessions, each with a client certificate",
        "tenants",
        (STOCK, CACHED),
        threads=1,
        mtls=True,
        tenants=500,
    ),
    "full-cache": Workload(
        "70 client certificates in turn, in a cache of 64",
        "identities",
        (STOCK, CACHED),
        threads=1,
        mtls=True,
        tenants=70,
    ),
    "ciphers": Workload(
        "One Session with its own ssl_context crawling 50 origins",
        "ciphers",
        (STOCK, CACHED),
        origins=50,
    ),
    "botocore": Workload(
        "One botocore client on new connections", "botocore", (STOCK, CACHED), needs="botocore"
    ),
    "httpx": Workload("httpx.get", "httpx", (PLAIN, OTHER_CLIENTS), threads=1, needs="httpx"),
    "urlopen": Workload("urlopen", "urlopen", (PLAIN, OTHER_CLIENTS), threads=1),
    "boto3": Workload(
        "A boto3 client per task", "boto3", (PLAIN, OTHER_CLIENTS), threads=1, needs="boto3"
    ),
    "live-httpx": Workload(
        "100 live httpx clients",
        "live-httpx",
        (PLAIN, OTHER_CLIENTS, ONE_HTTPX),
        threads=1,
        needs="httpx",
    ),
    "mixed": Workload(
        "requests, boto3, httpx and urlopen in turn, with a new client per call",
        "mixed",
        (PLAIN, CACHED, OTHER_CLIENTS),
        threads=4,
        needs="boto3",
    ),
    "pyopenssl": Workload(
        "grequests with pyOpenSSL",
        "grequests",
        (STOCK, CACHED, UNCHECKED),
        needs="pyopenssl",
        pyopenssl=True,
    ),
    "grequests": Workload("grequests", "grequests", (*OURS, UNCHECKED), needs="grequests"),
    "futures": Workload(
        "requests-futures", "futures", (*OURS, UNCHECKED), needs="requests-futures"
    ),
    "cold": Workload(
        "A new process's imports and first request",
        "call",
        (*OURS, CONTROL, WITHDRAWN, *ONE_SHOT),
        threads=1,
        cold=True,
    ),
    "download": Workload("A streamed download of 512 MiB", "download", OURS, threads=1),
}
_PACED = Workload("", "session", (STOCK, CACHED, CONTROL), threads=1, is_paced=True)
PACED = (
    _PACED._replace(title="One request a second: certifi plus one CA"),
    _PACED._replace(title="One request a second: verify=False, cert=", trust="nothing", mtls=True),
    _PACED._replace(title="One request a second: a directory of 120 CAs", trust="directory"),
)
STORE_LAYOUTS = {
    "directory": "a hashed directory and no file",
    "company": "one company CA as the file, and a hashed directory",
    "same": "a big file, and a directory of the same CAs",
    "larger": "a big file, and a directory that adds three CAs",
}


def _stores(title, cold):
    clients = (PLAIN, OTHER_CLIENTS, PLAIN_CONTROL)
    return tuple(
        Workload(f"{title}, {style}: {layout}", style, clients, threads=1, cold=cold, store=store)
        for store, layout in STORE_LAYOUTS.items()
        for style in ("urllib3", "urlopen")
    )


SERIES = {  # Each name runs several workloads.
    "paced": PACED,
    "stores": _stores("Later requests", cold=False),
    "stores-first": _stores("The first request", cold=True),
}
DEFAULT = ("get", "default-bundle", "warm")
SWEEP_THREADS = (1, 2, 5, 10, 30, 100, 200)
