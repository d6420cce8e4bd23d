"""The built-in server: HTTPS origins, a CONNECT proxy and a slow relay, in a process of its own.

Each answer's body is the number of requests that its connection has carried, so a client of any
library can count handshakes.
"""

import asyncio
import json
import ssl
import sys
from contextlib import suppress
from functools import partial

DOWNLOAD_BYTES = 512 * 1024 * 1024
ROUND_TRIP_SECONDS = 0.05
HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: %d\r\n\r\n"


class Origin(asyncio.Protocol):
    def __init__(self, delay):
        self.delay, self.count, self.buffer, self.remaining = delay, 0, b"", 0

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self.buffer += data
        if not self.buffer.endswith(b"\r\n\r\n"):
            return
        request, self.buffer = self.buffer, b""
        self.count += 1
        body = b"%d" % self.count
        if request.startswith(b"GET /download"):
            self.transport.write(HEAD % DOWNLOAD_BYTES)
            self.remaining = DOWNLOAD_BYTES
            self.resume_writing()
        elif b"Connection: close" in request:
            self.transport.write(
                HEAD.replace(b"Content-Type: text/plain", b"Connection: close") % len(body) + body
            )
            self.transport.close()
        elif self.delay:
            asyncio.get_running_loop().call_later(
                self.delay, self.transport.write, HEAD % len(body) + body
            )
        else:
            self.transport.write(HEAD % len(body) + body)

    def pause_writing(self):
        self.is_paused = True

    def resume_writing(self):
        self.is_paused = False
        asyncio.get_running_loop().call_soon(self.pump)

    def pump(self):
        while self.remaining and not self.is_paused and not self.transport.is_closing():
            self.remaining -= 256 * 1024
            self.transport.write(bytes(256 * 1024))


async def tunnel(reader, writer):
    async def pipe(source, sink):
        with suppress(OSError):
            while data := await source.read(65536):
                sink.write(data)
        sink.close()

    head = await reader.readuntil(b"\r\n\r\n")
    port = int(head.split()[1].rpartition(b":")[2])
    origin_reader, origin_writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
    await asyncio.gather(pipe(reader, origin_writer), pipe(origin_reader, writer))


async def relay(port, reader, writer):
    """Holds each piece of data for half a round trip, so that handshakes pay for distance too."""

    async def pipe(source, sink):
        later = asyncio.get_running_loop().call_later
        with suppress(OSError):
            while data := await source.read(65536):
                later(ROUND_TRIP_SECONDS / 2, lambda d=data: sink.is_closing() or sink.write(d))
        later(ROUND_TRIP_SECONDS / 2, sink.close)

    await asyncio.sleep(ROUND_TRIP_SECONDS)  # TCP's own handshake.
    origin_reader, origin_writer = await asyncio.open_connection("127.0.0.1", port)
    await asyncio.gather(pipe(reader, origin_writer), pipe(origin_reader, writer))


async def serve(settings):
    loop = asyncio.get_running_loop()
    servers = []

    def port_of(server):
        servers.append(server)
        return server.sockets[0].getsockname()[1]

    async def origin(context):
        return port_of(
            await loop.create_server(
                lambda: Origin(settings["delay"]), "127.0.0.1", 0, ssl=context, backlog=1024
            )
        )

    plain, mutual = (ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER) for _ in range(2))
    for context in (plain, mutual):
        context.load_cert_chain(settings["server"])
    mutual.load_verify_locations(settings["ca"])
    mutual.verify_mode = ssl.CERT_REQUIRED
    ports = {
        "origins": [await origin(plain) for _ in range(settings["origins"])],
        "mtls": await origin(mutual),
        "proxy": port_of(await asyncio.start_server(tunnel, "127.0.0.1", 0, backlog=1024)),
    }
    to_origin = partial(relay, (settings["nginx"] or ports)["origins"][0])
    ports["distant"] = port_of(await asyncio.start_server(to_origin, "127.0.0.1", 0, backlog=1024))
    print(json.dumps(ports), flush=True)
    await loop.run_in_executor(None, sys.stdin.read)  # Ends with the parent, however that ends.


if __name__ == "__main__":
    asyncio.run(serve(json.loads(sys.argv[1])))
