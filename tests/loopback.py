"""Runs a command in a network namespace that has loopback only."""

import subprocess
import sys

# -I: the PYTHON* variables are meant for the command. Here a Windows path is a relative one.
_UNSHARE = ["unshare", "--map-root-user", "--net", sys.executable, "-I", "-c"]
_LOOPBACK_UP_THEN_RUN = """
import fcntl, os, socket, struct, sys
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
os.execvp(sys.argv[1], sys.argv[1:])
"""


def is_available():
    try:
        return subprocess.run([*_UNSHARE, ""]).returncode == 0
    except FileNotFoundError:
        return False


def isolated(*command):
    return [*_UNSHARE, _LOOPBACK_UP_THEN_RUN, *command]
