"""Real servers on loopback, each started for a test and ended after it."""

import os
import shutil
import socket
import ssl
import subprocess
import tempfile
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

from tests.support import free_port, needs, wait_for


def is_listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
        return True
    return False


@contextmanager
def running(command, port, **options):
    with subprocess.Popen(
        list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options
    ) as server:
        try:
            wait_for(lambda: is_listening(port) or server.poll() is not None)
            assert server.poll() is None, f"{command[0]} did not start"
            yield server
        finally:
            server.terminate()


@contextmanager
def http_server(answer, authority=None):
    """`answer(request)` gives a body, or (status, headers, body). With a trustme authority it serves HTTPS."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def handle_any(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            seen.append(SimpleNamespace(method=self.command, path=self.path, headers=self.headers, body=body))
            answered = answer(seen[-1])
            status, headers, body = answered if isinstance(answered, tuple) else (200, {}, answered)
            body = body.encode() if isinstance(body, str) else body
            with suppress(OSError):
                self.send_response(status)
                for name, value in ({"Content-Length": len(body)} | headers).items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(b"" if self.command == "HEAD" else body)

        do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = handle_any

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.block_on_close = False
        if authority:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            authority.issue_cert("127.0.0.1").configure_cert(context)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield SimpleNamespace(url=f"http{'s' if authority else ''}://127.0.0.1:{server.server_port}", seen=seen)
        finally:
            server.shutdown()


@contextmanager
def postgres():
    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    needs(initdb, "PostgreSQL")
    user, port = "postgres" if os.geteuid() == 0 else None, free_port()  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def call(program, *arguments):
            command = [Path(initdb).with_name(program), "-D", f"{folder}/data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        call("initdb", "--auth=trust", "--username=noeva", "--no-sync", "--encoding=UTF8")
        start = ["-l", f"{folder}/log", "-o", f"-p {port} -h 127.0.0.1 -k {folder} -F"]
        call("pg_ctl", "start", *start)
        try:
            yield SimpleNamespace(
                url=f"postgresql://noeva@127.0.0.1:{port}/postgres", restart=lambda: call("pg_ctl", "restart", *start)
            )
        finally:
            call("pg_ctl", "stop", "--mode=immediate")


def redis_server(port):
    needs(shutil.which("redis-server"), "Redis")
    return running(["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", ""], port)
