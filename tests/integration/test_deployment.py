"""Runs each command of docs/deployment.md against the real program."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import time

import celery
import psutil
import pytest
import redis
import requests
import rq

from ..manual import ROOT, examples, row
from ..support import outcome, pem
from .support import running, web_server

JOB = """
import os, urllib.request
import boto3, cachedssl, httpx, requests
from botocore.config import Config

def with_boto3(url):
    config = Config(retries={"total_max_attempts": 1})
    boto3.client("s3", endpoint_url=url, config=config).get_object(Bucket="bucket", Key="key")

def urlopen(url):
    urllib.request.build_opener().open(url).close()

def job():
    "Twelve good calls and four refusals, each from a new client."
    refusals = 0
    for get in (requests.get, httpx.get, with_boto3, urlopen):
        for _ in range(3):
            get(os.environ["URL"])
        try:
            get(os.environ["OTHER_URL"])
        except Exception as error:
            refusals += "CERTIFICATE_VERIFY_FAILED" in str(error)
    return [os.getpid(), cachedssl.report().loads, refusals]

def with_own_bundle():
    requests.get(os.environ["URL"], verify="/etc/tls/ca.crt")
    return [cachedssl.report().loads]
"""
MODULES = {
    "jobs": JOB,
    "app": "import fastapi, jobs; app = fastapi.FastAPI(); app.get('/')(jobs.job)",
    "wsgi": "import jobs\ndef app(_, start): start('200 OK', []); return [b'%r' % jobs.job()]",
    "tasks": "import celery, jobs; app = celery.Celery(); job = app.task(name='job')(jobs.job)",
    "warm": examples(ROOT / "docs" / "deployment.md")[0],
}


@pytest.fixture
def env(server, other_server, ca, bundle, write, tmp_path):
    own = write(pem(ca) + b"# A job's own bundle.")
    for name, source in MODULES.items():
        write(source.replace("/etc/tls/ca.crt", own).encode(), f"{name}.py")
    return {
        "PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"],
        "PYTHONPATH": os.pathsep.join([str(ROOT), str(tmp_path)]),
        "URL": server.ip_url,
        "OTHER_URL": other_server.ip_url,
        **dict.fromkeys(("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"), bundle),
        "SSL_CERT_DIR": "",  # Beside a big directory, so small a file would not be worth caching.
        **dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "dummy"),
        **{f"OTEL_{kind}_EXPORTER": "none" for kind in ("METRICS", "LOGS")},
        "OTEL_TRACES_EXPORTER": "console",
        "OTEL_BSP_SCHEDULE_DELAY": "50",
    }


@pytest.fixture
def log(tmp_path):
    with open(tmp_path / "log", "a") as file:
        yield file


def wait_for(result):
    deadline = time.monotonic() + 90
    while not (found := result()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


@pytest.fixture
def redis_url(tmp_path):
    if not shutil.which("redis-server"):
        pytest.skip("needs redis-server")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--dir", str(tmp_path)]
    url = f"redis://127.0.0.1:{port}"
    with running(command, {}, tmp_path, subprocess.DEVNULL), redis.Redis.from_url(url) as client:
        wait_for(lambda: outcome(client.ping) is True)
        yield url


def command(name):
    return row("deployment.md", name)[0].split()


def said(log):
    """What each process has said of itself so far, while it is still running."""
    with open(log.name) as file:
        lines = re.findall(
            r"\[process (\d+)\] cachedssl: (caching|\d CA loads?, 10 saved)", file.read()
        )
    return {(int(process), text[-8:].strip()) for process, text in lines}


def check(results, log, loads):
    assert {(count, refusals) for _, count, refusals in results} == {(loads, 4)}
    expected = {(process, text) for process, *_ in results for text in ("caching", "10 saved")}
    assert wait_for(lambda: expected <= said(log))


def ask(url):
    return [requests.get(url, timeout=90).json() for _ in range(4)]


@pytest.mark.parametrize("name", ["uvicorn", "gunicorn", "OpenTelemetry"])
def test_a_web_server(name, env, log, tmp_path):
    listen = "--bind=fd://{fd}" if name == "gunicorn" else "--fd={fd}"
    with web_server([*command(name), listen], env, tmp_path, log) as url:
        check(ask(url), log, loads=4)
        if name == "OpenTelemetry":
            assert wait_for(lambda: env["URL"] in (tmp_path / "log").read_text())  # In a span.


@pytest.mark.parametrize("fault", ["the agent comes second", "rolled back"])
def test_a_worker_that_is_not_covered_says_nothing(fault, env, log, tmp_path):
    words = command("uvicorn")
    if fault == "rolled back":
        env["CACHEDSSL_DISABLE"] = "1"
    else:
        words.insert(words.index("uvicorn"), "opentelemetry-instrument")
    with web_server([*words, "--fd={fd}"], env, tmp_path, log) as url:
        assert {(count, refusals) for _, count, refusals in ask(url)} == {(0, 4)}
    assert said(log) == set()
    is_warned = "Put cachedssl after it" in (tmp_path / "log").read_text()
    assert is_warned == (fault == "the agent comes second")


def test_gunicorn_with_a_warm_parent(env, log, write, tmp_path):
    write(f"import warm\n{MODULES['wsgi']}".encode(), "wsgi.py")
    words = [*command("gunicorn"), "--preload", "--bind=fd://{fd}"]
    with web_server(words, env, tmp_path, log) as url:
        check(ask(url), log, loads=0)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_celery(env, log, redis_url, tmp_path):
    env.update(CELERY_BROKER_URL=redis_url, CELERY_RESULT_BACKEND=redis_url)
    with running([*command("celery"), "--concurrency=2"], env, tmp_path, log):
        with celery.Celery(broker=redis_url, backend=redis_url) as app:
            check([app.send_task("job").get(timeout=90) for _ in range(4)], log, loads=4)


@pytest.mark.parametrize(("is_warm", "loads"), [(True, 0), (False, 4)])
def test_rq(is_warm, loads, env, log, redis_url, write, tmp_path):
    if not is_warm:
        write(b"", "warm.py")
    with redis.Redis.from_url(redis_url) as client:
        jobs = [rq.Queue(connection=client).enqueue("jobs.job") for _ in range(3)]
        with running([*command("RQ"), "--url", redis_url], env, tmp_path, log):
            results = [wait_for(lambda job=job: job.return_value(refresh=True)) for job in jobs]
            check(results, log, loads)
    assert len({process for process, *_ in results}) == 3


@pytest.mark.parametrize("is_warm", [True, False])
def test_rq_with_a_jobs_own_bundle(is_warm, env, log, redis_url, tmp_path):
    warm = tmp_path / "warm.py"
    if not is_warm:
        warm.write_text(warm.read_text().rpartition("cachedssl.warm_up(")[0])
    with redis.Redis.from_url(redis_url) as client:
        jobs = [rq.Queue(connection=client).enqueue("jobs.with_own_bundle") for _ in range(2)]
        with running([*command("RQ"), "--url", redis_url], env, tmp_path, log):
            results = [wait_for(lambda job=job: job.return_value(refresh=True)) for job in jobs]
    assert results == [[0 if is_warm else 1]] * 2


def test_gunicorns_upgrade_is_covered(env, log, tmp_path):
    def pid_in(name):
        return wait_for(
            lambda: (tmp_path / name).exists() and int((tmp_path / name).read_text() or 0)
        )

    words = command("gunicorn")
    words += [f"--pid={tmp_path}/pid", "--bind=127.0.0.1:0"]  # An upgrade loses a given descriptor.
    with running(words, env, tmp_path, log):
        old = pid_in("pid")
        url = wait_for(lambda: re.search(r"Listening at: (\S+)", (tmp_path / "log").read_text()))[1]
        check(ask(url), log, loads=4)
        workers = psutil.Process(old).children()
        os.kill(old, signal.SIGUSR2)
        new = psutil.Process(pid_in("pid.2"))
        try:
            os.kill(old, signal.SIGTERM)
            assert not psutil.wait_procs(workers, 60)[1]
            results = {(count, refusals) for _, count, refusals in ask(url)}
        finally:
            new.terminate()
    assert results == {(4, 4)}


def test_the_trace_is_safe_above_gevents_patch(script, write):
    program = """from gevent import monkey; monkey.patch_all()
import os, requests, ssl
assert ssl.SSLContext.__module__ == "gevent.ssl"
ssl.create_default_context(cafile=os.environ["CA"])
assert all(requests.get(os.environ["URL"], verify=os.environ["CA"]).ok for _ in range(3))
"""
    command = [
        sys.executable,
        "-m",
        "cachedssl",
        "--trace-loads",
        write(program.encode(), "app.py"),
    ]
    errors = script(f"import subprocess; subprocess.run({command!r}, check=True)").stderr
    assert errors.startswith("cachedssl: 2 CA loads traced")
    assert "app.py:4" in errors
