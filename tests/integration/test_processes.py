"""At most one load per worker process."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import requests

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


def test_gunicorn_with_preload(server, other_server, bundle, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        env = {"URL": server.url, "OTHER_URL": other_server.url, "CA": bundle, "PRELOAD": "1"}
        command = [sys.executable, "-m", "gunicorn", "--preload", "--workers=2", "--threads=4"]
        gunicorn = subprocess.Popen(
            [*command, f"--bind=fd://{listener.fileno()}", f"--chdir={HERE}", "worker:app"],
            env={**os.environ, **env, "HOME": str(tmp_path)},
            pass_fds=[listener.fileno()],
        )
        try:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            results = [requests.get(url, timeout=60).json() for _ in range(10)]
        finally:
            gunicorn.terminate()
            gunicorn.wait(60)
    assert {count for _, count in results} == {0}
    assert gunicorn.pid not in dict(results)
