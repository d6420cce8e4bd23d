import socket
import subprocess
from contextlib import contextmanager

from ..support import without_coverage


@contextmanager
def gunicorn(python, arguments, env, home, log=None):
    """Yields its URL."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        process = subprocess.Popen(
            [*python, "-m", "gunicorn", f"--bind=fd://{listener.fileno()}", *arguments],
            env={**without_coverage(), **env, "HOME": str(home)},
            pass_fds=[listener.fileno()],
            stderr=log,
        )
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            process.terminate()
            process.wait(60)
