"""Any mix of Sessions, trusts, identities, rotations and odd servers gives stock's answers."""

import itertools
import os
from pathlib import Path

import pytest
import requests
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

import cachedssl

from .support import outcome, pem, unverified

SETTINGS = settings(
    max_examples=20,
    stateful_step_count=25,
    deadline=None,
    database=None,
    phases=[Phase.generate],  # Shrinking over real sockets takes minutes.
    suppress_health_check=list(HealthCheck),
)
SESSIONS = st.integers(0, 3)
# Mostly the same few, so that connections are reused.
TARGETS = st.tuples(
    st.sampled_from([0, 0, 0, 1]),
    st.sampled_from([0, 0, 0, 1, 2]),
    st.sampled_from([0, 0, 0, 1, 2]),
)
MISBEHAVIOURS = {
    "hints": {},
    "twice": {},
    "halves": {},
    "linger": {"Connection": "close"},
    "login": {"Authorization": "CredSSP hello"},
}


@unverified
@pytest.mark.timeout(600)  # It is slow under Wine.
@pytest.mark.filterwarnings("ignore:.*register_random")  # gc.freeze hides who refers to it.
def test_every_answer_is_its_own_and_every_verdict_is_stocks(
    server, other_server, ca, other_ca, write, identity
):
    servers, numbers = [server, other_server], itertools.count()
    bundles = [write(pem(ca)), write(pem(other_ca))]
    names = {name: b"".join(Path(p).read_bytes() for p in identity(name)) for name in "abc"}
    certs = [write(names["a"]), write(names["b"])]
    server.gate.set()
    other_server.gate.set()

    def replace(path, data):
        os.replace(write(data), path)

    def arguments(target):
        which, verify, cert = target
        verify, cert = [*bundles, False][verify], [None, *certs][cert]
        return servers[which], {"verify": verify, "cert": cert, "timeout": 30}

    def answer(session, url, method, kwargs):
        response = session.request(method, url, **kwargs)
        seen = response.json()
        return seen["path"], seen["client"], seen["user"], dict(response.cookies)

    class Machine(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            cachedssl.cache_clear()
            for path, data in zip(
                bundles + certs, (pem(ca), pem(other_ca), names["a"], names["b"])
            ):
                replace(path, data)
            self.sessions = [self.new_session(number) for number in range(4)]

        def new_session(self, number):
            return cachedssl.Session(share_connections=number > 0, idle_timeout=60)

        @rule(number=SESSIONS, target_=TARGETS, method=st.sampled_from(["GET", "POST"]))
        def request(self, number, target_, method):
            origin, kwargs = arguments(target_)
            url = f"{origin.url}/{next(numbers)}"
            with requests.Session() as stock:
                expected = outcome(answer, stock, url, method, kwargs)
            assert outcome(answer, self.sessions[number], url, method, kwargs) == expected

        @rule(target_=TARGETS, path=st.sampled_from(sorted(MISBEHAVIOURS)), number=SESSIONS)
        def misbehave_then_request(self, target_, path, number):
            origin, kwargs = arguments(target_)
            kwargs.update(headers=MISBEHAVIOURS[path], timeout=(30, 1), stream=path == "halves")
            with self.new_session(1) as session:  # On stock too, such a Session is spoilt.
                response = outcome(session.get, f"{origin.url}/{path}", **kwargs)
                if path == "login":
                    kwargs["headers"] = {"Authorization": "CredSSP mallory"}
                    outcome(session.get, f"{origin.url}/{path}", **kwargs)
                if not isinstance(response, str):
                    response.close()
            self.request(number, target_, "POST")

        @rule(which=st.integers(0, 1), cas=st.sets(st.integers(0, 1), min_size=1))
        def rotate_bundle(self, which, cas):
            replace(bundles[which], b"".join(pem([ca, other_ca][n]) for n in sorted(cas)))

        @rule(which=st.integers(0, 1), name=st.sampled_from("abc"))
        def rotate_identity(self, which, name):
            replace(certs[which], names[name])

        @rule(number=SESSIONS, also_clears=st.booleans())
        def close(self, number, also_clears):
            self.sessions[number].close()
            if also_clears:
                cachedssl.cache_clear()

        def teardown(self):
            for session in self.sessions:
                session.close()

    run_state_machine_as_test(seed(1)(Machine), settings=SETTINGS)
    # What the seed draws differs between releases of Hypothesis, but it must be a real mix.
    assert len({seen["client"] for seen in server.log}) > 1
    assert len({seen["path"][1:] for seen in server.log} & MISBEHAVIOURS.keys()) > 2
