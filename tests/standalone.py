"""A stand-in for the ssl module of python-build-standalone, the Python that uv installs.

That build gives SSLContext two more strings, which name RHEL 8's CA file and CA directory. On
Linux, load_default_certs loads each of them if OpenSSL's own is missing and no variable is set.

`python -m tests.standalone` makes the running virtual environment use the stand-in.
"""

import importlib.util
import re
import sys
import sysconfig
from pathlib import Path

CLASS_ATTRIBUTE = '    _windows_cert_stores = ("CA", "ROOT")\n'
FALLBACK_NAMES = """\
    _FALLBACK_CERT_FILE = None
    _FALLBACK_CERT_DIR = None
"""
LAST_LINE_OF_LOAD_DEFAULT_CERTS = "        self.set_default_verify_paths()\n"
FALLBACK_LOADS = """\
        if sys.platform == "linux":
            file_variable, file, directory_variable, directory = _ssl.get_default_verify_paths()
            has_file = file_variable in os.environ or os.path.isfile(file)
            if not has_file and os.path.isfile(self._FALLBACK_CERT_FILE):
                self.load_verify_locations(cafile=self._FALLBACK_CERT_FILE)
            has_directory = directory_variable in os.environ or os.path.isdir(directory)
            if not has_directory and os.path.isdir(self._FALLBACK_CERT_DIR):
                self.load_verify_locations(capath=self._FALLBACK_CERT_DIR)
"""
# Just ahead of the standard library, so that a test's own stand-in on PYTHONPATH still wins.
PTH_LINE = "import os, sys; sys.path.insert(sys.path.index(os.path.dirname(os.__file__)), {!a})\n"


def write(
    directory, fallback_file="/etc/pki/tls/cert.pem", fallback_directory="/etc/pki/tls/certs"
):
    """Write a patched copy of this Python's ssl.py to `directory`, for use on PYTHONPATH."""
    source = Path(importlib.util.find_spec("ssl").origin).read_text(encoding="utf-8")
    if "_FALLBACK_CERT_FILE" not in source:  # Otherwise it is the stand-in, or the real thing.
        source = _insert_before(source, CLASS_ATTRIBUTE, FALLBACK_NAMES)
        source = _insert_before(source, LAST_LINE_OF_LOAD_DEFAULT_CERTS, FALLBACK_LOADS)
    source = _assign(source, "_FALLBACK_CERT_FILE", fallback_file)
    source = _assign(source, "_FALLBACK_CERT_DIR", fallback_directory)
    Path(directory).mkdir(parents=True, exist_ok=True)
    Path(directory, "ssl.py").write_text(source, encoding="utf-8")


def _insert_before(source, line, text):
    assert source.count(line) == 1, f"ssl.py should have this line once: {line}"
    return source.replace(line, text + line)


def _assign(source, name, path):
    line = f"    {name} = {str(path)!r}"
    source, count = re.subn(f"(?m)^    {name} = .*$", lambda match: line, source)
    assert count == 1, f"ssl.py should set {name} once"
    return source


def main():
    if sys.prefix == sys.base_prefix:
        raise SystemExit("This changes ssl for every process. Run it in a virtual environment.")
    directory = Path(sys.prefix, "standalone")
    write(directory)
    Path(sysconfig.get_path("purelib"), "standalone.pth").write_text(
        PTH_LINE.format(str(directory))
    )


if __name__ == "__main__":
    main()
