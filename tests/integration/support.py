import socket
import subprocess
from contextlib import contextmanager

from ..support import without_coverage


@contextmanager
def web_server(command, env, home, log=None):
    """Yields its URL. `{fd}` in the command stands for the socket that it is to listen on."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        process = subprocess.Popen(
            [part.format(fd=listener.fileno()) for part in command],
            env={**without_coverage(), **env, "HOME": str(home)},
            pass_fds=[listener.fileno()],
            stderr=log,
        )
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            process.terminate()
            process.wait(60)


def gunicorn(python, arguments, env, home, log=None):
    return web_server([*python, "-m", "gunicorn", "--bind=fd://{fd}", *arguments], env, home, log)
