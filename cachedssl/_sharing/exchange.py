"""Watches one request and its response, to know whether the connection is left clean.

Clean means that both messages are finished as RFC 9112 frames them, that nothing follows, and that
neither side has tied the connection to this user or asked to close it. Anything else is not lent.
"""

from __future__ import annotations

import http.client
import io
import re
import time
from collections import defaultdict
from typing import Any, Callable

Action = Callable[[], object]

# Schemes that authenticate one request. Others, such as NTLM, may log the connection itself in.
_PER_REQUEST_SCHEMES = {
    *("basic", "bearer", "digest", "dpop", "oauth", "jwt", "token", "bot", "client-id"),
    *("apikey", "api-key", "api_key", "x-api-key", "key", "ssws", "splunk", "geniekey"),
    *("signature", "hawk", "mac", "hmac", "hmac-sha1", "hmac-sha256", "hmac-sha512"),
    *("aws", "aws4-hmac-sha256", "aws4-ecdsa-p256-sha256", "goog4-hmac-sha256", "goog4-rsa-sha256"),
    *("sharedkey", "sharedkeylite", "sharedaccesssignature"),
}
_REQUEST_FIELD = re.compile(
    r"\n(?:proxy-)?(authorization|connection|content-length|transfer-encoding)\s*:(.*)"
)
# A server need not read the body of these (RFC 9110, 9.3), and may take it for the next request.
_WITHOUT_BODY = ("GET", "HEAD", "OPTIONS", "DELETE", "TRACE")
_LAST_CHUNK = b"0\r\n\r\n"


class Exchange:
    is_answered = False  # Whether any byte of an answer has come.

    _has_sent_head = False
    _body_size = 0
    _is_last_chunk_sent = False
    _is_sent = True
    _response: http.client.HTTPResponse | None = None
    _reader: _Reader | None = None
    _answered_at = 0.0

    def __init__(self, method: str, is_chunked: bool, on_failure: Action = lambda: None) -> None:
        self._method = method
        self._is_chunked = is_chunked
        self._on_failure = on_failure
        self._request_fields: defaultdict[str, list[str]] = defaultdict(list)
        self._response_fields: defaultdict[str, list[str]] = defaultdict(list)

    def send(self, send: Callable[[Any], None], data: object) -> None:
        """See the bytes that are sent, whoever added a header and however it was passed."""
        was_sent = self._is_sent
        self._is_sent = False  # urllib3 ignores a broken pipe.
        if not isinstance(data, (bytes, bytearray, memoryview)):
            was_sent = False
        elif not self._has_sent_head:
            head = str(data, "latin-1").lower()
            for name, value in _REQUEST_FIELD.findall(head):
                self._request_fields[name].append(value.strip())
            self._has_sent_head = True
        else:
            self._body_size += memoryview(data).nbytes
            self._is_last_chunk_sent = data == _LAST_CHUNK
        send(data)
        self._is_sent = was_sent

    def watch(self, response: http.client.HTTPResponse) -> None:
        self._response = response
        self._reader = _Reader(response.fp.detach(), self._on_failure)
        response.fp = self._reader

    def end_of_head(self) -> None:
        self._answered_at = time.monotonic()
        response = self._response
        reader = self._reader
        self.is_answered = reader is not None and reader.source.has_data
        if response is None or reader is None or response.headers is None:
            return
        if response.chunked:
            reader.__class__ = _ChunkReader
        for name, value in response.headers.raw_items():
            self._response_fields[name.lower()].append(value.strip().lower())

    def may_log_in(self) -> bool:
        """Whether the request may have tied the connection to its user, as NTLM does."""
        if not self._has_sent_head:
            return True
        schemes = {value.partition(" ")[0] for value in self._request_fields["authorization"]}
        return not schemes.issubset(_PER_REQUEST_SCHEMES)

    def is_finished(self) -> bool:
        """Whether the answer was read to its end, and the connection can carry another request."""
        response = self._response
        reader = self._reader
        if response is None or reader is None:
            return False
        if not reader.closed or reader.has_leftover:
            return False
        # After a 1xx the real answer is still to come. A 408 means that the server is leaving.
        if response.status < 200 or response.status == 408:
            return False
        options = [*self._response_fields["connection"], *self._request_fields["connection"]]
        if response.will_close or "close" in ",".join(options):
            return False
        if response.chunked and self._method != "HEAD":
            return reader.last_line == b"\r\n"
        return not response.length

    def is_unambiguous(self) -> bool:
        """Whether the server surely agrees with us on where both messages ended."""
        return self._is_request_unambiguous() and self._is_response_unambiguous()

    def _is_request_unambiguous(self) -> bool:
        if not self._is_sent or self._method == "CONNECT":
            return False
        if self._body_size and self._method in _WITHOUT_BODY:
            return False
        lengths = self._request_fields["content-length"]
        codings = self._request_fields["transfer-encoding"]
        if not codings:
            declared = lengths or ["0"]
            return declared == [str(self._body_size)]
        if lengths or codings != ["chunked"]:
            return False
        return self._is_chunked and self._is_last_chunk_sent

    def _is_response_unambiguous(self) -> bool:
        response = self._response
        if response is None or response.status == 421:  # 421 asks for another connection.
            return False
        if response.msg.get_payload():  # The payload is whatever followed a malformed header.
            return False
        length = ",".join(self._response_fields["content-length"])
        coding = ",".join(self._response_fields["transfer-encoding"])
        if response.status == 204:
            return length in ("", "0") and not coding
        if coding:
            return coding == "chunked" and not length
        if self._method == "HEAD" or response.status == 304:
            return True
        return bool(re.fullmatch("[0-9]+", length))

    def server_deadline(self) -> float:
        """When to stop lending, if the server has said how long it waits."""
        hint = ",".join(self._response_fields["keep-alive"])
        if not hint:
            return float("inf")
        timeouts = re.findall(r'timeout\s*=\s*"?(\d+(?:\.\d+)?)', hint)
        seconds = min(map(float, timeouts), default=float("inf"))
        margin = min(1.0, seconds / 4)  # The next request has to reach the server in time.
        return self._answered_at + seconds - margin


class _Source(io.RawIOBase):
    """The socket's file, which notes whether anything arrived, and can be cut off."""

    has_data = False
    is_cut_off = False

    def __init__(self, raw: Any, on_failure: Action) -> None:
        self._raw = raw
        self._on_failure = on_failure

    def readinto(self, buffer: object) -> int | None:
        if self.is_cut_off:
            return 0
        try:
            size: int | None = self._raw.readinto(buffer)
        except OSError:
            self._on_failure()
            raise
        if size:
            self.has_data = True
        return size

    def readable(self) -> bool:
        return True

    def fileno(self) -> int:
        return int(self._raw.fileno())

    def close(self) -> None:
        self._raw.close()
        super().close()

    @property
    def _sock(self) -> object:
        return self._raw._sock  # Programs reach the socket as fp.raw._sock.


class _Reader(io.BufferedReader):
    """Knows whether bytes were left behind the answer."""

    last_line = b""
    has_leftover = False

    def __init__(self, raw: io.RawIOBase, on_failure: Action) -> None:
        self.source = _Source(raw, on_failure)
        super().__init__(self.source)

    def close(self) -> None:
        if not self.closed:
            self.source.is_cut_off = True
            self.has_leftover = bool(self.peek(1))  # Closing would discard it without a trace.
        super().close()


class _ChunkReader(_Reader):
    """A chunked body is finished when the last line read is blank: no chunk's size line is."""

    def readline(self, size: int | None = -1) -> bytes:
        self.last_line = super().readline(size)
        return self.last_line
