import threading

import pytest

from .conftest import PRELUDE

PATCHES = ["import grequests", "from gevent import monkey; monkey.patch_all()"]


@pytest.mark.parametrize("share", [False, True])
@pytest.mark.parametrize("cachedssl_first", [False, True])
@pytest.mark.parametrize("patch", PATCHES)
def test_one_load_and_real_concurrency(patch, cachedssl_first, share, script, server):
    server.barrier = threading.Barrier(100)
    result = script(
        *sorted(["import cachedssl", patch], key=lambda line: (line == patch) == cachedssl_first),
        f"""
        import gevent, requests
        count_loads()
        cachedssl.install(share_connections={share}, idle_timeout=60)
        for _ in range(2):
            jobs = [gevent.spawn(trusts, requests, URL + "/together") for _ in range(100)]
            assert all(job.get() for job in jobs)
        assert not trusts(requests, OTHER_URL)
        assert len(loads) == 1, loads
        """,
    )
    assert result.stderr == ""
    assert max(seen["connection"] for seen in server.log) == (100 if share else 200)


@pytest.mark.parametrize("patch", PATCHES)
def test_a_load_that_yields_does_not_block_the_hub(patch, script):
    script(
        patch,
        """
        import cachedssl, gevent
        count_loads()
        def configure(context):
            gevent.sleep(0.05)
        jobs = [gevent.spawn(trusts, cachedssl.Session(configure=configure), URL) for _ in range(9)]
        assert all(job.get() for job in jobs)
        assert len(loads) == 1
        """,
    )


def test_grequests_map(script):
    script("""
        import cachedssl
        import grequests
        count_loads()
        cachedssl.install()
        results = grequests.map(grequests.get(url, verify=CA) for url in [URL, OTHER_URL] * 5)
        assert [bool(result) for result in results] == [True, False] * 5
        assert len(loads) == 1
    """)


@pytest.mark.parametrize("patch", PATCHES)
def test_shared_sockets_stay_in_their_thread_and_expire(patch, script):
    result = script(
        patch,
        """
        import cachedssl, gevent, requests
        cachedssl.install(share_connections=True, idle_timeout=1)
        def get():
            with requests.get(URL, verify=CA, stream=True) as response:
                sock = response.raw._connection.sock
                return response.json()["connection"], sock
        first, sock = get()
        assert gevent.get_hub().threadpool.apply(get)[0] != first
        for _ in range(1000):
            if sock.fileno() != -1:
                gevent.sleep(0.01)
        assert sock.fileno() == -1
        """,
    )
    assert result.stderr == ""


def test_a_late_patch_is_no_worse_for_us_than_for_stock(script):
    late = """
        from gevent import monkey; monkey.patch_all()
        try:
            print(trusts(requests, URL), trusts(requests, OTHER_URL))
        except RecursionError:
            print("RecursionError")
    """
    ours = script("import cachedssl, requests; cachedssl.install()", late).stdout
    assert ours == script("import requests", late).stdout


@pytest.mark.parametrize("patch", PATCHES)
def test_the_command_line_lets_gevent_patch_first(patch, script, write):
    program = f"""{PRELUDE}
{patch}
import requests
assert trusts(requests, URL) and trusts(requests, URL) and not trusts(requests, OTHER_URL)
"""
    result = script(
        "import subprocess, sys",
        "command = [sys.executable, '-m', 'cachedssl', '--report', os.environ['PROGRAM']]",
        "subprocess.run(command, check=True)",
        PROGRAM=write(program.encode(), "program.py"),
    )
    assert result.stderr.startswith("cachedssl: 1 CA load, ")


def test_auto_and_other_clients_above_the_patch(script, bundle):
    script(
        """
        import cachedssl.auto
        from gevent import monkey
        monkey.patch_all()
        import gevent, httpx, requests
        from urllib.request import build_opener
        count_loads()
        assert all(trusts(requests, URL) for _ in range(3)) and len(loads) == 1
        assert not trusts(requests, OTHER_URL)
        cachedssl.install(other_clients=True)
        jobs = [gevent.spawn(httpx.get, url) for url in (URL, URL, URL, OTHER_URL)]
        gevent.joinall(jobs)
        assert [job.successful() for job in jobs] == [True, True, True, False] and len(loads) == 2
        assert [build_opener().open(URL).status for _ in range(3)] == [200] * 3
        assert cachedssl.report().loads == 3, cachedssl.report()
        """,
        SSL_CERT_FILE=bundle,
        SSL_CERT_DIR="",
    )
