"""Starts and stops nginx as the origin, with the same answers as the built-in server."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager

from .server import DOWNLOAD_BYTES

CONFIG = """
daemon off; master_process off; pid nginx.pid; error_log stderr warn;
events {{ worker_connections 16000; }}
http {{
    access_log off; keepalive_requests 100000000; keepalive_timeout 600;
    client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp;
    uwsgi_temp_path tmp; scgi_temp_path tmp;
    ssl_certificate server.pem; ssl_certificate_key server.pem; ssl_protocols TLSv1.2 TLSv1.3;
    server {{ {origins} {locations} }}
    server {{ {mtls} {locations} ssl_verify_client on; ssl_client_certificate ca.pem; }}
}}
"""
LOCATIONS = 'location / { return 200 "$connection_requests"; } location /download { root .; }'


@contextmanager
def nginx(directory, origins):
    program = shutil.which("nginx", path=os.environ.get("PATH", "") + ":/usr/sbin")
    if not program:
        raise SystemExit("nginx was not found. On Debian: apt-get install nginx-light")
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(origins + 1)
        ]
        ports = [sock.getsockname()[1] for sock in sockets]
    mtls, *plain = (f"listen 127.0.0.1:{port} ssl backlog=1024;" for port in ports)
    config = directory / "nginx.conf"
    config.write_text(CONFIG.format(origins="\n".join(plain), mtls=mtls, locations=LOCATIONS))
    with open(directory / "download", "wb") as file:
        file.truncate(DOWNLOAD_BYTES)
    with subprocess.Popen([program, "-e", "stderr", "-p", directory, "-c", config]) as process:
        try:
            deadline = time.monotonic() + 20
            while not (directory / "nginx.pid").exists():
                if process.poll() is not None or time.monotonic() > deadline:
                    raise SystemExit("nginx did not start")
                time.sleep(0.02)
            yield {"mtls": ports[0], "origins": ports[1:]}
        finally:
            process.terminate()
