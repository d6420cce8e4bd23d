"""Clients, the files that they use, and a model of what the manual promises them."""

import itertools
import os
import sys
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple, Optional, Union

import requests
from requests.adapters import HTTPAdapter

import cachedssl

from . import oracle
from .support import hashed_name, move, outcome, pem, point, rename

BUNDLES = ["a.pem", "b.pem"]
DEFAULT_BUNDLE = "a.pem"
DIRECTORY = "cas"
SYSTEM_FILE = "system.pem"
SYSTEM_DIRECTORY = "system"
DIRECTORIES = [DIRECTORY, SYSTEM_DIRECTORY]
IDENTITIES = {"one file": ["both.pem"], "two files": ["cert.pem", "key.pem"]}
CAS = ["first", "second"]  # Each has signed one server, which goes by the same name.
PEOPLE = ["alice", "bob", "carol"]
MISBEHAVIOURS = {
    "hints": {},
    "twice": {},
    "halves": {},
    "linger": {"Connection": "close"},
    "login": {"Authorization": "CredSSP hello"},
}
# So that no pool overflows, and no connection expires, while an example runs.
POOLS = {"pool_connections": 100, "pool_maxsize": 100}
LIFETIMES = {"idle_timeout": 3600, "max_age": 3600}
LOADERS = ("load_verify_locations", "set_default_verify_paths", "load_cert_chain")


class Client(NamedTuple):
    number: int
    kind: str  # "Session", "adapter", or "installed" for requests' own API under install().
    is_long_lived: bool
    shares: bool
    cache: str = "default"
    extra_ca: Optional[str] = None
    configure: Optional[str] = None  # What it loads: CAs, an identity or "system store".


class Request(NamedTuple):
    server: str
    verify: Union[str, bool]
    cert: Optional[str]


def ca_names(client, request):
    """The files and directories that are loaded as CAs."""
    names = []
    if request.verify:
        names.append(DEFAULT_BUNDLE if request.verify is True else request.verify)
        if client.extra_ca:
            names.append(client.extra_ca)
    if client.configure in (*BUNDLES, DIRECTORY):
        names.append(client.configure)
    if client.configure == "system store":
        names += [SYSTEM_FILE, SYSTEM_DIRECTORY]
    return names


def context_names(client, request):
    """Given no CAs, urllib3 loads the system store, though it verifies nothing with it."""
    if request.verify:
        return ca_names(client, request)
    return [*ca_names(client, request), SYSTEM_FILE, SYSTEM_DIRECTORY]


def identity_names(client, request):
    return IDENTITIES.get(request.cert or client.configure, [])


def entries(directory):
    """Each entry goes by the name of the CA whose hash is its name on disk."""
    return [f"{directory}/{ca}" for ca in CAS]


@contextmanager
def loads_in_this_thread():
    """A profiler sees every load, and unlike a patch of SSLContext, cachedssl cannot see it."""
    loads = []

    def profile(frame, event, function):
        if event == "c_call":
            name = getattr(function, "__name__", None)
        elif event == "call" and "_cffi_ssl" in frame.f_code.co_filename:  # PyPy's is in Python.
            name = frame.f_code.co_name
        else:
            return
        if name in LOADERS:
            loads.append(name)

    previous = sys.getprofile()
    sys.setprofile(profile)
    try:
        yield loads
    finally:
        sys.setprofile(previous)


class Material:
    """The PEM blocks that files are made of. A file's content is written as their names."""

    def __init__(self, cas, client_ca):
        self.hashed_names = {name: hashed_name(ca) for name, ca in zip(CAS, cas)}
        self.blocks = {name: pem(ca) for name, ca in zip(CAS, cas)}
        for name in PEOPLE:
            issued = client_ca.issue_cert(name)
            self.blocks[f"{name}.crt"] = issued.cert_chain_pems[0].bytes()
            self.blocks[f"{name}.key"] = issued.private_key_pem.bytes()
        self.identities = {self.join(f"{name}.crt {name}.key") for name in PEOPLE}

    def join(self, content):
        return b"".join(self.blocks[name] for name in content.split())


class Disk:
    def __init__(self, root, material):
        self.root = root
        self.material = material
        self.versions = itertools.count()
        self.earlier_targets = {}
        self.listings = Counter()  # How often each directory has had an entry come or go.
        for name in (*DIRECTORIES, "versions"):
            (root / name).mkdir(parents=True)

    def path(self, name):
        directory, _, entry = name.partition("/")
        if entry:
            return self.root / directory / self.material.hashed_names[entry]
        return self.root / name

    def paths(self, names):
        return [str(self.path(name)) for name in names]

    def read(self, name):
        """None if it is missing."""
        if name in DIRECTORIES:
            return tuple(map(self.read, entries(name)))
        return self.path(name).read_bytes() if self.path(name).exists() else None

    def state(self, names):
        return [(self.read(name), self.listings[name]) for name in names]

    def write(self, name, how, content):
        path, data = self.path(name), self.material.join(content)
        if how != "in place" or not path.exists():
            self.note_listing(name)
        if how == "in place":
            path.write_bytes(data)
        elif how == "rename":
            rename(path, data)
        else:
            self.earlier_targets[name] = self.set_aside(path)
            target = self.new_version()
            target.write_bytes(data)
            point(path, target)

    def roll_back(self, name):
        if name in self.earlier_targets:
            self.note_listing(name)
            point(self.path(name), self.earlier_targets.pop(name))

    def remove(self, name):
        if self.path(name).exists():
            self.note_listing(name)
            self.path(name).unlink()

    def touch(self, name):
        if self.path(name).exists():
            os.utime(self.path(name))

    def set_aside(self, path):
        """A target for a symlink, with what `path` holds now. If that is missing, so is this."""
        if path.is_symlink():
            return os.readlink(path)
        target = self.new_version()
        if path.exists():
            move(path, target)
        return target

    def new_version(self):
        return self.root / "versions" / str(next(self.versions))

    def note_listing(self, name):
        directory, _, entry = name.partition("/")
        if entry:
            self.listings[directory] += 1

    def is_mid_renewal(self, names):
        """Whether an identity's files exist, but do not load."""
        contents = [self.read(name) for name in names]
        if not contents or None in contents:
            return False
        return b"".join(contents) not in self.material.identities

    def has_only_sound_entries(self, directory):
        return all(
            content in (None, self.material.join(ca))
            for ca, content in zip(CAS, self.read(directory))
        )


@dataclass
class Connection:
    """What a connection was made with, and who has used it since."""

    cas: set
    cas_but_for_entries: set  # A directory stands for its listing, not for what its entries hold.
    cache: tuple  # Its name, and how often it had been cleared.
    maker: Client
    last_user: Client
    uses: list = field(default_factory=list)  # Each a client, and the names of its identity.


@dataclass
class Precedent:
    """A client's last request with the same settings, for as long as it promises anything."""

    cas: list
    identity: Optional[list]  # None once a renewal has begun.
    is_open: bool
    has_connected: bool  # After a rollback, an older connection can serve with no context cached.


class Machine:
    """Each public method is a step. `checks` counts how often each promise was put to the test."""

    def __init__(self, disk, servers, ask_oracle, monkeypatch, checks):
        self.disk = disk
        self.servers = dict(zip(CAS, servers))
        self.ask_oracle = ask_oracle
        self.plain_answers = {}
        self.checks = checks
        self.numbers = itertools.count()
        self.caches = {"default": None, "own": cachedssl.ContextCache()}
        self.caches["unused"] = cachedssl.ContextCache()
        self.clearings = Counter()
        self.functions = {None: None}
        self.sessions = {}
        self.installed_shares = None
        self.connections = {}
        self.precedents = {}

        self.default_bundle = str(disk.path(DEFAULT_BUNDLE))
        monkeypatch.setattr(requests.adapters, "DEFAULT_CA_BUNDLE_PATH", self.default_bundle)
        self.environment = {
            "SSL_CERT_FILE": str(disk.path(SYSTEM_FILE)),
            "SSL_CERT_DIR": str(disk.path(SYSTEM_DIRECTORY)),
        }
        for name, value in self.environment.items():
            monkeypatch.setenv(name, value)

        disk.write("a.pem", "rename", "first")
        disk.write("b.pem", "rename", "second")
        disk.write(SYSTEM_FILE, "rename", "first")
        for directory in DIRECTORIES:
            disk.write(f"{directory}/first", "rename", "first")
        self.renew("one file", "rename", "alice")
        self.renew("two files", "rename", "bob")

    def stop(self):
        for session in self.sessions.values():
            session.close()
        cachedssl.uninstall()
        cachedssl.cache_clear()

    # Changes

    def write(self, name, how, content):
        self.disk.write(name, how, content)
        self._note_new_times(name)

    def roll_back(self, name):
        self.disk.roll_back(name)

    def remove(self, name):
        self.disk.remove(name)

    def touch(self, name):
        self.disk.touch(name)
        self._note_new_times(name)

    def _note_new_times(self, name):
        """A directory's entry counts as rewritten, even if it holds what it held."""
        directory, _, entry = name.partition("/")
        for client, request in list(self.precedents):
            if entry and directory in context_names(client, request):
                del self.precedents[client, request]

    def renew(self, identity, how, person):
        if identity == "one file":
            self.write("both.pem", how, f"{person}.crt {person}.key")
        else:
            self.write("cert.pem", how, f"{person}.crt")
            self.write("key.pem", how, f"{person}.key")

    def clear(self, cache):
        (self.caches[cache] or cachedssl).cache_clear()
        self.clearings[cache] += 1
        for client, request in list(self.precedents):
            if client.cache == cache:
                del self.precedents[client, request]

    def close(self, client):
        if client in self.sessions:
            self.sessions[client].close()
            self._expect_no_connection(lambda other: other == client)

    def uninstall(self):
        for client in list(self.sessions):
            if client.kind == "installed":
                self.close(client)
        cachedssl.uninstall()
        self.installed_shares = None
        self._expect_no_connection(lambda client: client.shares)

    # Requests

    def misbehave(self, client, request, path):
        """Another Session, which could share with this client, meets an odd server."""
        self._note_changes()
        url = f"{self.servers[request.server].url}/{path}"
        kwargs = {"headers": MISBEHAVIOURS[path], "timeout": (30, 1), "stream": path == "halves"}
        kwargs.update(self._arguments(request))
        # On stock too, such a Session is spoilt.
        with cachedssl.Session(**self._options(client._replace(shares=True))) as session:
            response = outcome(session.get, url, **kwargs)
            if path == "login":
                kwargs["headers"] = {"Authorization": "CredSSP mallory"}
                outcome(session.get, url, **kwargs)
            if not isinstance(response, str):
                self.checks["an odd server"] += 1
                response.close()
        self._expect_no_connection(lambda other: other.shares)

    def request(self, client, request, method):
        self._note_changes()
        path = f"/{next(self.numbers)}"
        url = self.servers[request.server].url + path
        arguments = self._arguments(request)
        expected = self._plain_answer(client, request)
        with self._sender(client) as send, loads_in_this_thread() as loads:
            actual = oracle.answer(send, method, url, **arguments)
        self.checks["a load was seen"] += bool(loads)

        is_served = isinstance(actual, dict)
        reused = None
        if is_served:
            assert (actual["path"], actual["user"], actual["cookies"]) == (path, None, {})
            reused = self.connections.get((request.server, actual["connection"]))
        if reused:
            self._check_reuse(client, request, reused)
        self._check_verdict(client, request, actual, expected, reused)
        self._check_cost(client, request, loads, reused)

        if is_served:
            self._note_use(client, request, actual["connection"])
        if is_served or actual == oracle.UNTRUSTED:
            self._note_precedent(client, request, is_served, reused)
        else:  # A failed load is not cached.
            self.precedents.pop((client, request), None)

    def _plain_answer(self, client, request):
        """A new connection has no history, so the same question is asked only once."""
        loads = self._equivalent_loads(client, request)
        names = [*context_names(client, request), *identity_names(client, request)]
        question = repr((request, loads, self.disk.state(names)))
        if question not in self.plain_answers:
            self.plain_answers[question] = self.ask_oracle(
                url=self.servers[request.server].url,
                loads=loads,
                default_bundle=self.default_bundle,
                environment=self.environment,
                **self._arguments(request),
            )
        return self.plain_answers[question]

    # The promises

    def _check_reuse(self, client, request, connection):
        assert connection.cache == self._cache_of(client), "reused, though the cache was cleared"
        if not (client.shares and connection.maker.shares):
            assert connection.maker == client, "shared, though not both had turned that on"
            assert client.is_long_lived, "reused, though its Session was closed"
        if not self._keeps_old_entries(client, request, connection):
            assert connection.cas == self._cas(client, request), "reused with other CAs"
        self.checks["a shared connection"] += connection.last_user != client

    def _check_verdict(self, client, request, actual, expected, reused):
        identity = identity_names(client, request)
        if client.is_long_lived and self.disk.is_mid_renewal(identity):
            precedent = self.precedents.get((client, request))
            if precedent and precedent.is_open:
                self.checks["a renewal"] += 1
                assert reused, f"a renewal ended an open connection: {actual}"
            if reused and (client, identity) in reused.uses:
                return
        is_refused = expected == oracle.UNTRUSTED
        if is_refused and reused and self._keeps_old_entries(client, request, reused):
            return
        if expected == oracle.NO_CONTEXT:
            assert actual in ("SSLError", "OSError"), f"{verdict(actual)}, but {expected}"
        else:
            assert verdict(actual) == verdict(expected), (
                f"{verdict(actual)}, but with plain requests: {verdict(expected)}"
            )
        if isinstance(expected, dict):
            self.checks["an identity" if expected["client"] else "no identity"] += 1
        else:
            self.checks["a refusal" if expected == oracle.UNTRUSTED else "a bad file"] += 1

    def _check_cost(self, client, request, loads, reused):
        precedent = self._unchanged_precedent(client, request)
        if precedent is None:
            return
        if precedent.is_open:
            self.checks["a repeat on its connection"] += 1
            assert reused, "a repeated request opened a connection"
        if reused or (precedent.has_connected and self._is_cacheable(client, request)):
            self.checks["a repeat on a new connection"] += not reused
            assert not loads, f"a repeated request called {loads}"

    def _keeps_old_entries(self, client, request, connection):
        """An entry that is rewritten in place applies to the next connection opened or shared."""
        return (
            client.is_long_lived
            and connection.last_user == client
            and connection.cas != self._cas(client, request)
            and connection.cas_but_for_entries == self._cas_but_for_entries(client, request)
        )

    def _is_cacheable(self, client, request):
        """See "CA directories and the system store" in docs/compatibility.md."""
        names = context_names(client, request)
        if request.verify == DIRECTORY:
            return False
        if SYSTEM_FILE in names and not self.disk.read(SYSTEM_FILE):
            return False
        return self._has_only_sound_entries(client, request)

    def _has_only_sound_entries(self, client, request):
        """An empty or misnamed entry rules out both caching and shared connections."""
        names = context_names(client, request)
        return all(self.disk.has_only_sound_entries(name) for name in names if name in DIRECTORIES)

    # What the model remembers

    def _note_changes(self):
        """A change counts once any request could have seen it, even if it is undone later."""
        for (client, request), precedent in list(self.precedents.items()):
            identity = identity_names(client, request)
            if precedent.cas != self.disk.state(context_names(client, request)):
                del self.precedents[client, request]
            elif precedent.identity != self.disk.state(identity):
                precedent.identity = None
                if not self.disk.is_mid_renewal(identity):
                    del self.precedents[client, request]

    def _note_precedent(self, client, request, is_served, reused):
        earlier = self._unchanged_precedent(client, request)
        shares = client.shares and self._has_only_sound_entries(client, request)
        self.precedents[client, request] = Precedent(
            self.disk.state(context_names(client, request)),
            self.disk.state(identity_names(client, request)),
            is_open=is_served and (client.is_long_lived or shares),
            has_connected=not reused or bool(earlier and earlier.has_connected),
        )

    def _unchanged_precedent(self, client, request):
        precedent = self.precedents.get((client, request))
        return precedent if precedent and precedent.identity is not None else None

    def _note_use(self, client, request, number):
        new = Connection(
            self._cas(client, request),
            self._cas_but_for_entries(client, request),
            self._cache_of(client),
            maker=client,
            last_user=client,
        )
        connection = self.connections.setdefault((request.server, number), new)
        connection.last_user = client
        connection.uses.append((client, identity_names(client, request)))

    def _expect_no_connection(self, is_affected):
        for (client, _), precedent in self.precedents.items():
            if is_affected(client):
                precedent.is_open = False

    def _cas(self, client, request):
        return {self.disk.read(name) for name in ca_names(client, request)}

    def _cas_but_for_entries(self, client, request):
        return {
            (name, self.disk.listings[name]) if name in DIRECTORIES else self.disk.read(name)
            for name in ca_names(client, request)
        }

    def _cache_of(self, client):
        return client.cache, self.clearings[client.cache]

    # From names to the real things

    @contextmanager
    def _sender(self, client):
        if client.kind == "installed" and self.installed_shares != client.shares:
            if self.installed_shares is not None:
                self.uninstall()
            cachedssl.install(share_connections=client.shares, **LIFETIMES)
            self.installed_shares = client.shares
        if client.is_long_lived:
            if client not in self.sessions:
                self.sessions[client] = self._new_session(client)
            yield self.sessions[client].request
        elif client.kind == "installed":
            yield requests.request
        else:
            with self._new_session(client) as session:
                yield session.request

    def _new_session(self, client):
        if client.kind == "Session":
            return cachedssl.Session(**self._options(client))
        session = requests.Session()
        if client.kind == "adapter":
            session.mount("https://", cachedssl.CachedSSLAdapter(**self._options(client)))
        else:
            session.mount("https://", HTTPAdapter(**POOLS))
        return session

    def _options(self, client):
        if client.configure not in self.functions:
            load = self._configured_load(client)
            self.functions[client.configure] = lambda context: oracle.load(context, *load)
        return {
            "share_connections": client.shares,
            "cache": self.caches[client.cache],
            "extra_ca": client.extra_ca and str(self.disk.path(client.extra_ca)),
            "configure": self.functions[client.configure],
            **POOLS,
            **LIFETIMES,
        }

    def _arguments(self, request):
        verify = request.verify
        if isinstance(verify, str):
            verify = str(self.disk.path(verify))
        cert = None
        if request.cert:
            paths = self.disk.paths(IDENTITIES[request.cert])
            cert = paths[0] if len(paths) == 1 else tuple(paths)
        return {"verify": verify, "cert": cert}

    def _configured_load(self, client):
        if client.configure in IDENTITIES:
            return "identity", self.disk.paths(IDENTITIES[client.configure])
        if client.configure == "system store":
            return "system store", []
        return "CAs", self.disk.paths([client.configure])

    def _equivalent_loads(self, client, request):
        loads = []
        if client.extra_ca and request.verify:
            loads.append(("CAs", self.disk.paths([client.extra_ca])))
        if client.configure:
            loads.append(self._configured_load(client))
        return loads


def verdict(answer):
    return f"served as {answer['client']}" if isinstance(answer, dict) else answer
