"""`import cachedssl.auto` turns cachedssl on, and imports neither ssl nor requests to do so."""

from ._launcher import start as _start

_start.start_unless_started()
