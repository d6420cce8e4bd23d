"""A pytest plugin for Python 3.15: `-X lazy_imports=all`, but for pytest, which cannot run so."""

import os
import sys

_EAGER = ("_pytest", "pytest", "pluggy", "coverage", "tests", "xdist")

sys.set_lazy_imports_filter(lambda importer, *_: not str(importer).startswith(_EAGER))
sys.set_lazy_imports("all")


def pytest_runtest_setup():
    os.environ["PYTHON_LAZY_IMPORTS"] = "all"  # For the programs that tests start.
