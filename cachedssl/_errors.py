"""Failures inside the package. Callers get requests' own exceptions in their place."""


class Refused(Exception):
    """No context can be had. Callers get an SSLError."""


class BadFile(Refused):
    """The fault is in `paths`, and may pass if they are being rewritten."""

    def __init__(self, message: str, *paths: str) -> None:
        super().__init__(message)
        self.paths = paths


class MissingFile(BadFile):
    """Callers get a plain OSError, as from stock requests."""


class Uncacheable(Refused):
    """Only urllib3's own load, once per connection, would give stock's verdict."""
