"""`import cachedssl.auto` turns cachedssl on, and imports neither ssl nor requests to do so."""

from ._launcher.start import start as _start

_start("CACHEDSSL_OPTIONS", is_main=True)
