"""Inside other programs: a FastAPI service, and tests that stop the clock or unload modules."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from ..support import ROOT, eventually
from .support import web_server


def test_a_service_with_a_full_thread_pool_gives_the_same_answers(
    server, other_server, bundle, tmp_path
):
    def answers(*launcher):
        def ask(path, **query):
            return requests.get(f"{url}/{path}", params=query, timeout=100).json()

        def each_call(kind):
            paths = [f"{kind}/{name}" for name in ("requests", "httpx", "boto3")]
            return [ask(path, url=each.ip_url) for path in paths for each in (server, other_server)]

        command = [sys.executable, *launcher, "-m", "uvicorn", "--fd={fd}", f"--app-dir={ROOT}"]
        command += ["--log-level=warning", "tests.integration.service:app"]
        env = {"SSL_CERT_FILE": bundle, "REQUESTS_CA_BUNDLE": bundle}
        with web_server(command, env, tmp_path) as url, ThreadPoolExecutor(40) as pool:
            found = each_call("sync")
            held = [pool.submit(ask, "hold") for _ in range(40)]
            assert eventually(lambda: ask("state")["free threads"] == 0)
            found += each_call("async")
            ask("release")
            assert all(future.result() for future in held)
            return found, ask("state")["loads"]

    plain, _ = answers()
    assert plain == [200, "SSLError", 200, "ConnectError", 200, "SSLError"] * 2
    assert answers("-m", "cachedssl", "--other-clients") == (plain, 3)


def test_freezegun(script):
    """In a process of its own, since freezegun touches every module that other tests imported."""
    script("""
        import cachedssl, freezegun
        with cachedssl.Session() as session, freezegun.freeze_time():
            assert trusts(session, URL)
            os.truncate(CA, 99)
            assert not trusts(session, URL)
    """)


@pytest.mark.parametrize("library", ["httpx", "httpx2"])
def test_a_library_that_is_no_longer_in_sys_modules(library, script, bundle):
    script(
        f"""
        import sys, cachedssl
        from unittest import mock
        cachedssl.install(other_clients=True)
        with mock.patch.dict(sys.modules):
            import {library} as library
        assert [library.get(URL).status_code for _ in range(3)] == [200] * 3
        assert (cachedssl.report().loads, cachedssl.report().bypassed) == (1, {{}})
        try:
            library.get(OTHER_URL)
        except library.ConnectError:
            sys.exit(0)
        sys.exit("an unknown CA was trusted")
        """,
        SSL_CERT_FILE=bundle,
    )


def test_botocore_that_is_no_longer_in_sys_modules(script):
    script("""
        import sys, cachedssl
        from unittest import mock
        cachedssl.install(other_clients=True)
        with mock.patch.dict(sys.modules):
            from botocore.awsrequest import AWSRequest
            from botocore.httpsession import URLLib3Session
        for _ in range(3):
            response = URLLib3Session(verify=CA).send(AWSRequest("GET", URL).prepare())
            assert response.status_code == 200
        assert (cachedssl.report().loads, cachedssl.report().bypassed) == (1, {})
    """)


@pytest.mark.parametrize("before", ["pass", "trusts(cachedssl.Session(), URL)", "check()"])
def test_pyfakefs(before, script, other_bundle, identity):
    """OpenSSL reads the real files, whatever the fake ones hold."""
    cert, key = identity("alice")
    script(
        """
        import cachedssl, requests
        from pyfakefs.fake_filesystem_unittest import Patcher
        OTHER, PAIR = os.environ["OTHER"], (os.environ["CERT"], os.environ["KEY"])

        def check():
            cachedssl.cache_clear()
            with cachedssl.Session() as session:
                assert trusts(session, URL) and not trusts(session, OTHER_URL)
                assert not trusts(session, URL, verify=OTHER)
                for cert in (PAIR, cachedssl.ClientCert(*PAIR)):
                    assert session.get(URL, verify=CA, cert=cert).json()["client"] == "alice"

        exec(os.environ["BEFORE"])  # Whatever is not imported by then is imported under the fakes.
        for add in ("add_real_file", "create_file"):
            with Patcher() as patcher:
                for path in (CA, OTHER, *PAIR):
                    getattr(patcher.fs, add)(path)
                assert trusts(requests, URL)
                check()
        check()
        """,
        OTHER=other_bundle,
        CERT=cert,
        KEY=key,
        BEFORE=before,
    )
