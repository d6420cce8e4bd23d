"""At most one load per worker process."""

import sys
from pathlib import Path

import pytest
import requests

from .support import gunicorn

HERE = str(Path(__file__).parent)


@pytest.mark.parametrize(
    ("method", "preload", "expected"), [("fork", "", 1), ("fork", "1", 0), ("spawn", "", 1)]
)
def test_multiprocessing(method, preload, expected, script):
    script(
        f"""
        import multiprocessing, cachedssl, worker
        setup = None if os.environ["PRELOAD"] else cachedssl.install
        with multiprocessing.get_context({method!r}).Pool(2, initializer=setup) as pool:
            results = pool.map(worker.job, range(12), chunksize=1)
        assert {{count for _, count in results}} == {{{expected}}}, results
        """,
        PRELOAD=preload,
        PYTHONPATH=HERE,
    )


def test_dask(script):
    script(
        """
        import cachedssl, worker
        from distributed import Client, LocalCluster
        cluster = LocalCluster(
            n_workers=2, threads_per_worker=4, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        )
        with cluster, Client(cluster) as client:
            client.run(cachedssl.install)
            results = client.gather(client.map(worker.job, range(32)))
        assert {count for _, count in results} == {1}, results
        assert os.getpid() not in dict(results)
        """,
        PYTHONPATH=HERE,
    )


def test_a_client_cert_reaches_a_task_whole(script, identity):
    """Dask and celery look into each tuple among the arguments, and Dask makes it anew."""
    cert, key = identity("alice")
    script(
        """
        import cachedssl, celery, dask.bag, distributed

        def name_seen(_, cert):
            with cachedssl.Session() as session:
                assert not trusts(session, OTHER_URL, cert=cert)
                return session.get(URL, verify=CA, cert=cert).json()["client"]

        alice = cachedssl.ClientCert(os.environ["CERT"], os.environ["KEY"])
        names = dask.bag.from_sequence([0]).map(name_seen, alice).compute(scheduler="sync")
        options = {"n_workers": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        with distributed.Client(**options) as client:
            names.append(client.submit(name_seen, 0, alice).result())

        app = celery.Celery(broker="memory://")
        app.send_task("name_seen", (0, alice), serializer="pickle")
        with app.connection() as broker, broker.SimpleQueue("celery", accept=["pickle"]) as queue:
            arguments, _, _ = queue.get(timeout=10).payload
        names.append(name_seen(*arguments))
        assert names == ["alice"] * 3, names
        """,
        CERT=cert,
        KEY=key,
    )


def test_gunicorn_with_preload(server, other_server, bundle, tmp_path):
    env = {"URL": server.url, "OTHER_URL": other_server.url, "CA": bundle, "PRELOAD": "1"}
    arguments = ["--preload", "--workers=2", "--threads=4", f"--chdir={HERE}", "worker:app"]
    with gunicorn([sys.executable], arguments, env, tmp_path) as url:
        results = [requests.get(url, timeout=60).json() for _ in range(10)]
    assert {count for _, count in results} == {0}
