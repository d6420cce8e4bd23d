"""`import cachedssl.auto` turns cachedssl on, and imports neither ssl nor requests to do so."""

from ._launcher.start import start_auto as _start_auto

_start_auto()
