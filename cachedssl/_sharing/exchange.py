"""Watches one request and its response, to know whether the connection is left clean.

Clean means that both messages are finished as RFC 9112 frames them, that nothing follows, and that
neither side has tied the connection to this user or asked to close it. Anything else is not lent.
"""

from __future__ import annotations

import io
import re
import time
from http.client import HTTPResponse
from typing import Any, Callable

# Schemes that authenticate one request. Others, such as NTLM, may log the connection itself in.
_PER_REQUEST_SCHEMES = {
    *("basic", "bearer", "digest", "dpop", "oauth", "jwt", "token", "bot", "client-id"),
    *("apikey", "api-key", "api_key", "x-api-key", "key", "ssws", "splunk", "geniekey"),
    *("signature", "hawk", "mac", "hmac", "hmac-sha1", "hmac-sha256", "hmac-sha512"),
    *("aws", "aws4-hmac-sha256", "aws4-ecdsa-p256-sha256", "goog4-hmac-sha256", "goog4-rsa-sha256"),
    *("sharedkey", "sharedkeylite", "sharedaccesssignature"),
}
_REQUEST_FIELD = re.compile(
    rb"\n(?:proxy-)?(authorization|connection|content-length|transfer-encoding)\s*:(.*)"
)
_RESPONSE_FIELDS = {"connection", "keep-alive", "content-length", "transfer-encoding"}
# A server need not read the body of these (RFC 9110, 9.3), and may take it for the next request.
_WITHOUT_BODY = ("GET", "HEAD", "OPTIONS", "DELETE", "TRACE")
_LAST_CHUNK = b"0\r\n\r\n"


class Exchange:
    def __init__(self, method: str, is_chunked: bool, on_failure: Callable[[], None]) -> None:
        self.method, self.is_chunked, self._on_failure = method, is_chunked, on_failure
        self.response: HTTPResponse | None = None
        self.answered_at = 0.0
        self._fields: dict[str, list[str]] | None = None  # None until the head has been seen.
        self._body_size, self._is_last_chunk_sent, self._is_sent = 0, False, True
        self._reader: _Reader | None = None
        self._answer: dict[str, str] = {}  # The response's fields, each with all of its values.

    def watch(self, conn: Any) -> None:
        """See the bytes that are sent, whoever added a header and however it was passed."""
        send, response_class = type(conn).send, type(conn).response_class

        def watch_send(data: Any) -> None:
            was_sent, self._is_sent = self._is_sent, False  # urllib3 ignores a broken pipe.
            if self._fields is None:
                self._fields = {}
                for name, value in _REQUEST_FIELD.findall(bytes(data).lower()):
                    self._fields.setdefault(name.decode(), []).append(
                        value.decode("latin-1").strip()
                    )
            elif isinstance(data, (bytes, bytearray, memoryview)):
                self._body_size += memoryview(data).nbytes
                self._is_last_chunk_sent = data == _LAST_CHUNK
            else:
                was_sent = False
            send(conn, data)
            self._is_sent = was_sent

        def watch_response(*args: Any, **kwargs: Any) -> HTTPResponse:
            response: HTTPResponse = response_class(*args, **kwargs)
            self._reader = response.fp = _Reader(_Source(response.fp.detach(), self._on_failure))
            self.response = response
            return response

        vars(conn).update(send=watch_send, response_class=watch_response)

    def stop_watching(self, conn: Any) -> None:
        del conn.send, conn.response_class
        self.answered_at = time.monotonic()
        if self._reader and self.response and self.response.headers is not None:
            self._reader.last_line = b""
            for name, value in self.response.headers.raw_items():
                if (name := name.lower()) in _RESPONSE_FIELDS:
                    joined = f"{self._answer[name]},{value}" if name in self._answer else value
                    self._answer[name] = joined.strip().lower()

    @property
    def is_answered(self) -> bool:
        return bool(self._reader and self._reader.source.has_data)

    @property
    def may_log_in(self) -> bool:
        if self._fields is None:
            return True
        schemes = {value.partition(" ")[0] for value in self._fields.get("authorization", ())}
        return not schemes <= _PER_REQUEST_SCHEMES

    @property
    def is_finished(self) -> bool:
        """Whether the answer was read to its end, and the connection can carry another request."""
        response, reader = self.response, self._reader
        if not (response and reader and reader.closed and not reader.has_leftover):
            return False
        # After a 1xx the real answer is still to come. A 408 means that the server is leaving.
        if response.status < 200 or response.status == 408 or response.will_close:
            return False
        options = [*(self._fields or {}).get("connection", ()), self._answer.get("connection", "")]
        if any("close" in value for value in options):
            return False
        if response.chunked and self.method != "HEAD":
            return reader.last_line == b"\r\n"
        return not response.length

    @property
    def is_unambiguous(self) -> bool:
        """Whether the server surely agrees with us on where both messages ended."""
        return self._is_request_unambiguous() and self._is_response_unambiguous()

    def _is_request_unambiguous(self) -> bool:
        fields = self._fields or {}
        lengths, codings = fields.get("content-length"), fields.get("transfer-encoding")
        if codings:
            is_framed = codings == ["chunked"] and not lengths and self.is_chunked
            is_framed = is_framed and self._is_last_chunk_sent
        else:
            is_framed = (lengths or ["0"]) == [str(self._body_size)]
        may_be_unread = self._body_size and self.method in _WITHOUT_BODY
        return self._is_sent and is_framed and self.method != "CONNECT" and not may_be_unread

    def _is_response_unambiguous(self) -> bool:
        response = self.response
        # The payload holds whatever followed a malformed header. 421 asks for another connection.
        if response is None or response.msg.get_payload() or response.status == 421:
            return False
        length = self._answer.get("content-length", "")
        if coding := self._answer.get("transfer-encoding", ""):
            return coding == "chunked" and not length and response.status != 204
        if response.status == 204:
            return length in ("", "0")
        is_bodiless = self.method == "HEAD" or response.status == 304
        return is_bodiless or (length.isascii() and length.isdigit())

    def server_deadline(self) -> float:
        """When to stop lending, if the server has said how long it waits."""
        if not (hint := self._answer.get("keep-alive")):
            return float("inf")
        timeouts = [float(text) for text in re.findall(r'timeout\s*=\s*"?(\d+(?:\.\d+)?)', hint)]
        seconds = min(timeouts, default=float("inf"))
        return self.answered_at + seconds - min(1.0, seconds / 4)


class _Source(io.RawIOBase):
    """The socket's file, which notes whether anything arrived, and can be cut off."""

    has_data = is_cut_off = False

    def __init__(self, raw: Any, on_failure: Callable[[], None]) -> None:
        self._raw, self._on_failure = raw, on_failure

    def readinto(self, buffer: Any) -> int | None:
        if self.is_cut_off:
            return 0
        try:
            size: int | None = self._raw.readinto(buffer)
        except OSError:
            self._on_failure()
            raise
        self.has_data = self.has_data or bool(size)
        return size

    def readable(self) -> bool:
        return True

    def fileno(self) -> int:
        return int(self._raw.fileno())

    def close(self) -> None:
        self._raw.close()
        super().close()

    @property
    def _sock(self) -> Any:
        return self._raw._sock  # Programs reach the socket as fp.raw._sock.


class _Reader(io.BufferedReader):
    """A chunked body is finished when the last line read is blank: no chunk's size line is."""

    last_line, has_leftover = b"", False

    def __init__(self, source: _Source) -> None:
        super().__init__(source)
        self.source = source

    def readline(self, size: int | None = -1) -> bytes:
        self.last_line = line = super().readline(size)
        return line

    def close(self) -> None:
        if not self.closed:
            self.source.is_cut_off = True
            self.has_leftover = bool(self.peek(1))  # Closing would discard it without a trace.
        super().close()


def has_unread_bytes(sock: Any) -> bool:
    """Bytes that TLS has already taken from the kernel, where polling cannot see them."""
    if hasattr(sock, "sslobj"):  # TLS inside an HTTPS proxy's TLS.
        return bool(sock.sslobj.pending() or sock.incoming.pending or sock.socket.pending())
    return bool(sock.pending())
