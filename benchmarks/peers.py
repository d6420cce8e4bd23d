"""Other libraries, in environments of their own under .peers/."""

import json
import subprocess
import sys

from .lab import ROOT

# Peer -> (environment, requirement). niquests takes over the name urllib3, so it lives alone.
PEERS = {
    "requests-2.32.4": ("withdrawn", "requests==2.32.4"),
    "niquests": ("niquests", "niquests"),
    **{
        name: ("others", name)
        for name in (
            *("httpx", "aiohttp", "curl_cffi", "pycurl"),
            *("grequests", "requests-futures", "botocore", "boto3", "pyopenssl"),
        )
    },
}


def install():
    for name, (_, requirement) in PEERS.items():
        python = python_of(name)
        if not python.exists():
            subprocess.run([sys.executable, "-m", "venv", python.parent.parent], check=True)
        result = subprocess.run([python, "-m", "pip", "install", "--quiet", requirement])
        print(f"{name}: {'could not be installed' if result.returncode else version(name)}")


def python_of(name):
    build = f"{sys.implementation.cache_tag}{getattr(sys, 'abiflags', '')}"
    program = "Scripts/python.exe" if sys.platform == "win32" else "bin/python"
    return ROOT / ".peers" / build / PEERS[name][0] / program


def version(name):
    """None if it is not installed."""
    if not python_of(name).exists():
        return None
    package = json.dumps(PEERS[name][1].partition("==")[0])
    code = f"from importlib.metadata import version; print(version({package}))"
    result = subprocess.run([python_of(name), "-c", code], capture_output=True, text=True)
    return result.stdout.strip() or None
