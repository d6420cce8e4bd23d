"""Loopback servers for the tests: an origin that reports what it saw, and three kinds of proxy."""

import itertools
import json
import select
import socket
import socketserver
import ssl
import struct
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    block_on_close = False
    request_queue_size = 512

    def __init__(self, handler, context=None):
        super().__init__(("127.0.0.1", 0), handler)
        self.context = context
        self.port = self.server_address[1]
        self.scheme = "https" if context else "http"
        self.url = f"{self.scheme}://localhost:{self.port}"
        self.ip_url = f"{self.scheme}://127.0.0.1:{self.port}"
        self.numbers = itertools.count(1)
        self.open = set()
        self.log = []
        self.script = []  # What to do with the next requests, in place of answering.
        self.gate = threading.Event()
        self.barrier = None
        self.is_stopped = False
        self.accepting = threading.Thread(target=self.accept_until_stopped, daemon=True)
        self.accepting.start()

    def accept_until_stopped(self):
        """serve_forever would poll, which makes stop() slow or keeps Wine busy."""
        while not self.is_stopped:
            self.handle_request()

    def verify_request(self, sock, address):
        return not self.is_stopped

    def finish_request(self, sock, address):
        sock.settimeout(60)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError):
            if self.context:
                sock = self.context.wrap_socket(sock, server_side=True)
            self.open.add(sock)
            try:
                self.RequestHandlerClass(sock, address, self)
            finally:
                self.open.discard(sock)
                sock.close()

    def hang_up(self):
        for sock in list(self.open):
            with suppress(OSError):
                socket.socket.shutdown(sock, socket.SHUT_RDWR)
            if sys.platform == "win32":  # There, that does not wake the thread which reads it.
                self.open.discard(sock)

    def stop(self):
        self.gate.set()
        if not self.is_stopped:
            self.is_stopped = True
            with socket.socket() as wake_up:
                wake_up.connect(self.server_address)
                self.accepting.join()
        self.server_close()
        self.hang_up()


def client_name(sock):
    certificate = sock.getpeercert() if isinstance(sock, ssl.SSLSocket) else None
    return certificate["subjectAltName"][0][1] if certificate else None


class Origin(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def setup(self):
        super().setup()
        self.number = next(self.server.numbers)
        self.user = None
        self.is_challenged = False

    def log_message(self, *args):
        pass

    def answer(self):
        is_tls = isinstance(self.request, ssl.SSLSocket)
        self.seen = {
            "connection": self.number,
            "client": client_name(self.request),
            "method": self.command,
            "body": self.read_body().decode(errors="replace"),
            "path": self.path,
            "cookie": self.headers.get("Cookie"),
            "authorization": self.headers.get("Authorization"),
            "user": self.user,
            "version": is_tls and self.request.version(),
            "cipher": is_tls and self.request.cipher()[0],
            "alpn": is_tls and self.request.selected_alpn_protocol(),
        }
        self.server.log.append(self.seen)
        action = self.server.script.pop(0) if self.server.script else self.path.strip("/")
        if callable(action):
            action(self)
        else:
            getattr(self, f"on_{action}", self.reply)()

    do_GET = do_HEAD = do_OPTIONS = do_POST = do_PUT = do_DELETE = answer

    def read_body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := self.read_chunk_size():
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def read_chunk_size(self):
        if not (line := self.rfile.readline()):
            raise ConnectionError("The client hung up in the middle of its upload.")
        return int(line, 16)

    def reply(self, status=200, **headers):
        body = json.dumps(self.seen).encode()
        self.send_response(status)
        for name, value in {**headers, "Content_Length": len(body)}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def on_redirect(self):
        self.reply(302, Location="/")

    def on_unavailable(self):
        self.reply(503)

    def on_cookie(self):
        self.reply(Set_Cookie="flavour=oat")

    def on_cacheable(self):
        self.reply(Cache_Control="max-age=600")

    def on_wait(self):
        self.server.gate.wait(30)
        self.reply()

    def on_together(self):
        """Answers only if enough requests are here at once."""
        try:
            self.server.barrier.wait(30)
        except threading.BrokenBarrierError:
            self.reply(500)
        else:
            self.reply()

    def on_halves(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 10\r\n\r\nfirst")
        self.server.gate.wait(30)
        self.wfile.write(b"later")

    def on_hints(self):
        """The real answer follows the hints only once the connection is used again."""
        self.wfile.write(b"HTTP/1.1 103 Early Hints\r\nLink: </a.css>\r\n\r\n")
        select.select([self.request], [], [], 30)
        self.reply(Set_Cookie="owner=first")

    def on_twice(self):
        """A second answer in the same TLS record, behind a body that fills the read buffer."""
        body = json.dumps(self.seen).encode().ljust(8192)
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 8192\r\n\r\n")
        self.wfile.write(body + b'HTTP/1.1 200 OK\r\nContent-Length: 14\r\n\r\n{"path": "/2"}')

    def on_linger(self):
        """Obeys `Connection: close` without saying so, and only once more is sent."""
        self.reply()
        select.select([self.request], [], [], 30)
        self.close_connection = True

    def on_timeout(self):
        self.reply(408, Connection="close")

    def on_drop(self):
        self.close_connection = True

    def on_reset(self):
        self.request.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close_connection = True

    def on_stammer(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-")
        self.server.gate.wait(0.2)  # A reset would discard what the client has not read yet.
        self.on_reset()

    def on_login(self):
        """Authenticates the connection in two steps, as NTLM does."""
        scheme, _, token = (self.headers.get("Authorization") or "").partition(" ")
        if token == "hello":
            self.is_challenged = True
        elif token and self.is_challenged:
            self.user = self.seen["user"] = token
        self.reply(200 if self.user else 401, WWW_Authenticate=scheme or "NTLM")


class Tunnel(socketserver.BaseRequestHandler):
    def receive(self, size):
        data = b""
        while len(data) < size:
            if not (more := self.request.recv(size - len(data))):
                raise ConnectionError
            data += more
        return data

    def relay(self, port, greeting):
        """Whatever host was asked for, only loopback is dialled."""
        self.server.log.append({"client": client_name(self.request), "port": port})
        with socket.create_connection(("127.0.0.1", port)) as origin:
            self.request.sendall(greeting)
            other = {origin: self.request, self.request: origin}
            while ready := select.select(list(other), [], [], 30)[0]:
                for sock in ready:
                    if not (data := sock.recv(65536)):
                        return
                    other[sock].sendall(data)


class ConnectProxy(Tunnel):
    def handle(self):
        head = b""
        while not head.endswith(b"\r\n\r\n"):
            head += self.receive(1)
        method, target, _ = head.split(maxsplit=2)
        if method == b"CONNECT":
            self.relay(int(target.rpartition(b":")[2]), b"HTTP/1.1 200 OK\r\n\r\n")
        else:
            self.request.sendall(
                b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 9\r\n\r\nforwarded"
            )


class SocksProxy(Tunnel):
    def handle(self):
        if 2 in self.receive(self.receive(2)[1]):  # Any user name and password will do.
            self.request.sendall(b"\5\2")
            self.receive(self.receive(2)[1])
            self.receive(self.receive(1)[0])
            self.request.sendall(b"\1\0")
        else:
            self.request.sendall(b"\5\0")
        kind = self.receive(4)[3]
        self.receive({1: 4, 4: 16}.get(kind) or self.receive(1)[0])
        self.relay(int.from_bytes(self.receive(2), "big"), b"\5\0\0\1" + bytes(6))
