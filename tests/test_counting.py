"""The `loads` fixture counts every load, and cachedssl runs as it would without it."""

import os
import ssl
import sys

import pytest

import cachedssl
from benchmarks.counting import Loads

from .support import ROOT, trusts

PACKAGE = f"{ROOT / 'cachedssl'}{os.sep}"


@pytest.fixture
def calls_to_fill(bundle):
    """The functions of cachedssl that run when it builds a context for `bundle`."""

    def note(frame, event, argument):
        if event == "call" and frame.f_code.co_filename.startswith(PACKAGE):
            calls.add(frame.f_code.co_name)

    def calls_to_fill():
        for _ in range(2):  # The first time, it also imports modules and fills its own tables.
            calls.clear()
            cachedssl.cache_clear()
            previous = sys.getprofile()
            sys.setprofile(note)
            try:
                cachedssl.get_context(bundle)
            finally:
                sys.setprofile(previous)
        return calls.copy()

    calls = set()
    return calls_to_fill


def test_cachedssl_does_not_see_the_counter(calls_to_fill, bundle, request):
    uncounted = calls_to_fill()
    loads = request.getfixturevalue("loads")
    assert calls_to_fill() == uncounted
    assert loads == [bundle] * 2


def test_it_does_see_a_wrapper_on_the_ssl_modules_class(calls_to_fill, bundle, request):
    uncounted = calls_to_fill()
    loads = request.getfixturevalue("wrapped_loads")
    assert "require_exact" in calls_to_fill() - uncounted
    assert loads == [bundle] * 2


def test_a_program_that_wraps_the_loaders_still_sees_one_load(
    server, other_server, bundle, wrapped_loads
):
    for _ in range(3):
        with cachedssl.Session() as session:
            assert trusts(session, server.url, verify=bundle)
            assert not trusts(session, other_server.url, verify=bundle)
    assert (wrapped_loads, cachedssl.report().bypassed) == ([bundle], {})


def test_it_counts_from_start_to_stop_even_in_code_that_python_has_optimized(bundle):
    def load_often():
        for _ in range(100):
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(bundle)

    load_often()
    loads = Loads().start()
    try:
        load_often()
    finally:
        loads.stop()
    load_often()
    assert loads == [bundle] * 100
