"""What the connections of our pools have in place of install()'s hook on `connect`."""

from __future__ import annotations

import copyreg
import functools
from typing import TYPE_CHECKING, SupportsIndex

from urllib3.exceptions import SSLError

from .._compat import HTTPSConnection
from .._errors import cannot_apply
from .._mixins import original_class
from .._tls.cache import default_cache
from .choose import choose
from .connect import connect
from .info import ConnectionInfo

if TYPE_CHECKING:
    _AnyConnection = HTTPSConnection
else:
    _AnyConnection = object

_choose = functools.partial(choose, default_cache)


class Connection(HTTPSConnection):
    """Sits directly before urllib3's class, beneath any subclass's `connect`."""

    _cachedssl: ConnectionInfo

    def connect(self) -> None:
        connect(self, super().connect, _choose)

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[object, ...]:
        """urllib3's exceptions hold the connection, so it pickles as it would on stock."""
        state = {name: value for name, value in vars(self).items() if "_cachedssl" not in name}
        return copyreg._reconstructor, (original_class(self), object, None), state  # type: ignore[attr-defined]


class MustReachOurs(_AnyConnection):
    """Sits before a class that has its own `connect`, for a request whose options it could lose."""

    _cachedssl: ConnectionInfo

    def connect(self) -> None:
        info = self._cachedssl
        count = info.connect_count
        super().connect()
        if info.required_option and info.connect_count == count:
            self.close()
            reason = f"{original_class(self).__module__} has its own way to connect"
            raise SSLError(cannot_apply(info.required_option, reason))
