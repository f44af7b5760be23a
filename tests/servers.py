"""Real servers on loopback, each started for a test and ended after it."""

import getpass
import os
import shutil
import socket
import ssl
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import httpx

from noeva_dagster.console.app import console_app, serving
from noeva_dagster.console.workspace import Workspace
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
    needs(initdb, "PostgreSQL: apt-get install postgresql, or micromamba install -c conda-forge postgresql")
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


@contextmanager
def console_of(workspace):
    """A client with the token. The console's own refusal stands for an absent Dagster."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        with (
            serving(console_app(Workspace(workspace, address, f"{address}/static"), "the-token"), listener),
            httpx.Client(base_url=address, headers={"Authorization": "Bearer the-token"}, timeout=60) as client,
        ):
            yield client


def redis_server(port):
    needs(
        shutil.which("redis-server"),
        "Redis: apt-get install redis-server, or micromamba install -c conda-forge redis-server",
    )
    return running(["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", ""], port)


def ssh_key(path):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)
    return Path(f"{path}.pub").read_text().strip()


@contextmanager
def sftp_server(folder):
    """OpenSSH, for the current user and one new key."""
    needs(sshd := shutil.which("sshd", path="/usr/sbin"), "OpenSSH's server")
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    port, host_key = free_port(), ssh_key(folder / "host")
    ssh_key(folder / "user")
    settings = {
        "ListenAddress": f"127.0.0.1:{port}",
        "HostKey": folder / "host",
        "AuthorizedKeysFile": folder / "user.pub",
    }
    settings |= {
        "StrictModes": "no",
        "PidFile": "none",
        "PasswordAuthentication": "no",
        "Subsystem": "sftp internal-sftp",
    }
    (folder / "settings").write_text("".join(f"{name} {value}\n" for name, value in settings.items()))
    with running([sshd, "-D", "-e", "-f", folder / "settings"], port):
        yield SimpleNamespace(port=port, host_key=host_key, key=(folder / "user").read_text(), user=getpass.getuser())


def ftp_server(folder, port, certificate=None):
    tls = ["--tls", "--certfile", certificate, "--keyfile", certificate] if certificate else []
    tls += ["--tls-control-required", "--tls-data-required"] if certificate else []
    options = ["-i", "127.0.0.1", "-p", port, "-d", folder, "-w", "-u", "shop", "-P", "ftp-password", *tls]
    return running([sys.executable, "-m", "pyftpdlib", *options], port)


def s3_server(port):
    return running([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port], port)


@contextmanager
def cutting_proxy(port, after):
    """Passes connections on to this port, and drops each once this many bytes have gone one way."""

    def pump(source, target):
        with suppress(OSError):
            left = after
            while left > 0 and (piece := source.recv(min(left, 1 << 16))):
                target.sendall(piece)
                left -= len(piece)
        for end in (source, target):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def accept():
        with suppress(OSError):
            while ends := (listener.accept()[0], socket.create_connection(("127.0.0.1", port))):
                for source, target in (ends, ends[::-1]):
                    threading.Thread(target=pump, args=(source, target), daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield listener.getsockname()[1]
