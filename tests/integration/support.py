import socket
import subprocess
from contextlib import contextmanager

from ..support import without_coverage


@contextmanager
def running(command, env, home, log=None, **options):
    env = {**without_coverage(), **env, "HOME": str(home)}
    process = subprocess.Popen(command, env=env, stdout=log, stderr=log, **options)
    try:
        yield
    finally:
        process.terminate()
        try:
            process.wait(30)
        except subprocess.TimeoutExpired:  # RQ, even alone, can hang as it leaves Redis's channel.
            process.kill()
            process.wait()


@contextmanager
def web_server(command, env, home, log=None):
    """Yields its URL. `{fd}` in the command stands for the socket that it is to listen on."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [part.format(fd=listener.fileno()) for part in command]
        with running(command, env, home, log, pass_fds=[listener.fileno()]):
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"


def gunicorn(python, arguments, env, home, log=None):
    return web_server([*python, "-m", "gunicorn", "--bind=fd://{fd}", *arguments], env, home, log)
