"""Failures inside the package. Callers get requests' or urllib3's exceptions in their place."""

from typing import Callable, NamedTuple

_UNPATCH = "Remove that patch if it is not needed."
USE_CONFIGURE = "Use a CachedSSLAdapter with configure= instead."
USE_A_LISTED_VERSION = "Use a version that cachedssl's compatibility page lists."


class ContextError(Exception):
    """No context can be had. Callers get an SSLError."""

    def copied(self) -> "ContextError":
        """For another thread to raise, or for keeping: it has no traceback."""
        error = type(self).__new__(type(self), *self.args)
        vars(error).update(vars(self))
        error.__cause__ = self.__cause__
        return error


class BadFile(ContextError):
    """The fault is in `paths`, and may pass if they are being rewritten."""

    def __init__(self, message: str, *paths: str) -> None:
        super().__init__(message)
        self.paths = paths


class MissingFile(BadFile):
    """Callers get a plain OSError, as from stock requests."""


class LockedFile(BadFile):
    """It could not be opened, which says nothing about its content."""


class TooWeak(BadFile):
    """OpenSSL's security level does not allow the client certificate."""


class Uncacheable(ContextError):
    """Only urllib3's own load, once per connection, is sure to give stock's verdict."""

    def __init__(self, reason: str, remedy: str = _UNPATCH, is_process_wide: bool = False) -> None:
        super().__init__(reason)
        self.remedy = remedy
        self.is_process_wide = is_process_wide


class SingleUseOnly(Uncacheable):
    """cachedssl can build the context, but may not cache it.

    The connection is left to stock, unless it would lose an option or a repair there. Then it gets
    a context that is built for it alone, as does a caller of get_context.
    """

    # The cache raises this error again, without a load, while the files that caused it are current.
    are_files_current: Callable[[], bool] = staticmethod(lambda: True)


class NotShared(NamedTuple):
    """Why share_connections does not apply to a request. It is reported, and never raised."""

    reason: str
    remedy: str = _UNPATCH


def does_not_load() -> Uncacheable:
    """For a file that is left to the library, which raises its own error."""
    return Uncacheable(
        "its CA bundle or client certificate does not load",
        "The library's own error says what is wrong.",
    )


def replaced_by(context_class: type) -> Uncacheable:
    return Uncacheable(f"{context_class.__module__} has replaced SSLContext")


def cannot_apply(option: str, reason: object) -> str:
    return f"cachedssl cannot apply {option} here: {reason}."


def requests_ssl_error(message: str) -> Exception:
    from requests.exceptions import SSLError  # A program that uses urllib3 alone never gets here.

    return SSLError(message)
