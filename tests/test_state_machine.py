"""Any mix of clients, settings, changes and odd servers gets stock's answers, and repeats are free.

STATE_MACHINE_EXAMPLES says how many examples to run. The first has the seed STATE_MACHINE_SEED, the
second has the next number, and so on. machine.py takes the steps and checks the promises.
"""

import os
import random
import shutil
from collections import Counter

import pytest

from . import oracle
from .machine import (
    BUNDLES,
    CAS,
    DEFAULT_BUNDLE,
    DIRECTORIES,
    DIRECTORY,
    IDENTITIES,
    MISBEHAVIOURS,
    PEOPLE,
    Client,
    Disk,
    Machine,
    Material,
    Request,
    context_names,
    entries,
    identity_names,
)
from .support import REQUESTS, unverified

DEFAULT_EXAMPLES = 8
DEFAULT_SEED = 34  # Its examples put each of CHECKS to the test several times.
EXAMPLES = int(os.environ.get("STATE_MACHINE_EXAMPLES") or DEFAULT_EXAMPLES)
SEED = int(os.environ.get("STATE_MACHINE_SEED") or DEFAULT_SEED)
STEPS = 30

# Where a choice does not apply, another takes its place. So a seed draws alike everywhere.
IS_POSIX = os.name == "posix"  # Wine has no symlinks, and Windows' system store is not a file.
SYMLINK = "symlink" if IS_POSIX else "rename"
SYSTEM_STORE = "system store" if IS_POSIX else "a.pem"
HAS_GLOBAL_CONTEXT = (2, 32, 0) <= REQUESTS <= (2, 32, 4)  # test_global_context.py covers that.
DEFAULT_VERIFY = DEFAULT_BUNDLE if HAS_GLOBAL_CONTEXT else True

WAYS_TO_WRITE = ["rename", "in place", SYMLINK]
VERIFY = [*BUNDLES, DIRECTORY, "a.pem", False, DEFAULT_VERIFY]
CONFIGURE = [*BUNDLES, DIRECTORY, *IDENTITIES, SYSTEM_STORE, SYSTEM_STORE]
CHECKS = {
    "an identity",
    "no identity",
    "a refusal",
    "a bad file",
    "a renewal",
    "an odd server",
    "a shared connection",
    "a load was seen",
    "a repeat on its connection",
    "a repeat on a new connection",
}


class Example(random.Random):
    """Steps for a few clients with much in common, so that they meet each other's connections.

    They depend on the seed alone, and never on what the steps before them did.
    """

    def steps(self):
        self.cast = self.draw_cast()
        for _ in range(STEPS):
            client, request = self.choice(self.cast)
            draw = self.choices(
                [self.requests, self.change, self.detour, self.renewal, self.mend, self.event],
                weights=[10, 3, 2, 1, 3, 2],
            )[0]
            yield from draw(client, request)

    def draw_cast(self):
        usual_options = self.draw_options()
        usual_request = self.draw_request()
        cast = []
        for number in range(3):
            kind = self.choice(["Session", "Session", "adapter", "installed"])
            client = Client(number, kind, self.random() < 0.6, shares=self.random() < 0.6)
            if kind != "installed":
                options = usual_options if self.random() < 0.8 else self.draw_options()
                client = client._replace(**options)
            field = self.choice(Request._fields)
            variant = usual_request._replace(**{field: getattr(self.draw_request(), field)})
            for request in (usual_request, usual_request, variant):
                cast.append((client, suited_to(client, request)))
        return cast

    def draw_options(self):
        return {
            "cache": self.choice(["default", "default", "own"]),
            "extra_ca": self.choice([*BUNDLES, DIRECTORY]) if self.random() < 0.25 else None,
            "configure": self.choice(CONFIGURE) if self.random() < 0.45 else None,
        }

    def draw_request(self):
        server = self.choice(["first", "first", "first", "second"])
        return Request(server, self.choice(VERIFY), self.choice([None, *IDENTITIES]))

    def draw_file(self, client, request):
        names = identity_names(client, request)
        if not names or self.random() < 0.4:
            names = context_names(client, request)
        name = self.choice(names)
        return self.choice(entries(name)) if name in DIRECTORIES else name

    def draw_content(self, name):
        if self.random() < 0.2:
            return ""
        person = self.choice(PEOPLE)
        if name == "cert.pem":
            return f"{person}.crt"
        if name == "key.pem":
            return f"{person}.key"
        if name == "both.pem":
            return f"{person}.crt {self.choice([person, *PEOPLE])}.key"
        if "/" in name:
            return self.choice([name.partition("/")[2], *CAS])
        return self.choice([*CAS, "first second"])

    def requests(self, client, request):
        for _ in range(self.choice([1, 1, 2])):
            yield "request", client, request, self.choice(["GET", "POST"])

    def change(self, client, request):
        name = self.draw_file(client, request)
        action = self.choice(["write", "write", "write", "touch", "remove"])
        if action == "write":
            yield "write", name, self.choice(WAYS_TO_WRITE), self.draw_content(name)
        else:
            yield action, name

    def detour(self, client, request):
        """A symlink is swapped, anybody makes requests, and the swap is rolled back."""
        name = self.draw_file(client, request)
        yield "write", name, SYMLINK, self.draw_content(name)
        for _ in range(self.choice([0, 1, 1, 2])):
            yield from self.requests(*self.choice(self.cast))
        if IS_POSIX:
            yield "roll_back", name

    def renewal(self, client, request):
        """An identity that is in use is replaced in two moves, and life goes on in between."""
        identity = request.cert or client.configure
        if identity not in IDENTITIES:
            return
        how, person = self.choice(WAYS_TO_WRITE), self.choice(PEOPLE)
        name = self.choice(IDENTITIES[identity])
        yield from self.requests(client, request)
        yield "write", name, how, f"{person}.{'key' if name == 'key.pem' else 'crt'}"
        for _ in range(self.choice([0, 1, 2])):
            yield from self.choice([self.requests, self.event])(*self.choice(self.cast))
        yield from self.requests(client, request)
        yield "renew", identity, how, person

    def mend(self, client, request):
        """Without this, most requests would fail on a file that an earlier step broke."""
        how = self.choice(WAYS_TO_WRITE)
        if identity_names(client, request):
            yield "renew", request.cert or client.configure, how, self.choice(PEOPLE)
        for name in context_names(client, request):
            if self.random() < 0.5:
                continue
            if name in DIRECTORIES:
                yield "write", f"{name}/{request.server}", how, request.server
            else:
                yield "write", name, how, self.choice([request.server, "first second"])

    def event(self, client, request):
        action = self.choice(["clear", "clear", "misbehave", "misbehave", "close", "uninstall"])
        if action == "clear":
            yield "clear", self.choice(["default", "own", "unused"])
        elif action == "misbehave":
            yield "misbehave", client, request, self.choice(sorted(MISBEHAVIOURS))
            yield "request", client, request, "POST"  # Unlike a GET, it is never sent again.
        elif action == "close":
            yield "close", client
        else:
            yield ("uninstall",)


def suited_to(client, request):
    if client.configure in IDENTITIES:  # A context holds one identity.
        request = request._replace(cert=None)
    if not (IS_POSIX or request.verify) and (request.cert or client.configure):
        request = request._replace(verify="a.pem")  # It would load the system store.
    return request


def run(machine, seed):
    taken = []
    try:
        for name, *arguments in Example(seed).steps():
            taken.append(f"machine.{name}({', '.join(map(repr, arguments))})")
            getattr(machine, name)(*arguments)
    except BaseException:  # A timeout too.
        print(f"STATE_MACHINE_SEED={seed} STATE_MACHINE_EXAMPLES=1 fails at the last of these:")
        print(*taken, sep="\n")
        raise
    finally:
        machine.stop()


@unverified
@pytest.mark.timeout(600 + 2 * EXAMPLES)  # It is slow under Wine.
def test_every_verdict_is_stocks_and_a_repeat_costs_nothing(
    server, other_server, ca, other_ca, client_ca, tmp_path, monkeypatch
):
    servers = [server, other_server]
    for each in servers:
        each.gate.set()
    material = Material([ca, other_ca], client_ca)
    checks = Counter()
    with oracle.started() as ask_oracle:
        for seed in range(SEED, SEED + EXAMPLES):
            disk = Disk(tmp_path / str(seed), material)
            run(Machine(disk, servers, ask_oracle, monkeypatch, checks), seed)
            shutil.rmtree(disk.root)
    print(dict(checks))
    # A few examples from another seed may miss a promise by chance.
    if EXAMPLES >= 50 or (SEED, EXAMPLES) == (DEFAULT_SEED, DEFAULT_EXAMPLES):
        assert {name for name in CHECKS if not checks[name]} == set()
