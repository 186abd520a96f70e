"""Starts SeaweedFS's S3 server on the loopback interface, and a proxy that can drop connections."""

import contextlib
import json
import socket
import socketserver
import subprocess
import threading
import time

_HOST = "127.0.0.1"
_KEYS = {
    "writer": ["Admin", "Read", "List", "Write"],
    "reader": ["Read", "List"],
    "lister": ["List"],
}


def options_for(port, key="reader", secret=None):
    """What s3fs needs. With keys and a region, its client asks no other host for them."""
    client = {"endpoint_url": f"http://{_HOST}:{port}", "region_name": "us-east-1"}
    tries = {"retries": {"total_max_attempts": 10 if key == "writer" else 1}}
    return {
        "key": key,
        "secret": secret or f"{key}-secret",
        "client_kwargs": client,
        "config_kwargs": tries,
    }


def _free_ports(count):
    with contextlib.ExitStack() as held:
        sockets = [held.enter_context(socket.create_server((_HOST, 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


@contextlib.contextmanager
def server(folder):
    """Gives the port, and a file system that may write to the bucket "data"."""
    import s3fs

    identities = [
        {
            "name": key,
            "credentials": [{"accessKey": key, "secretKey": f"{key}-secret"}],
            "actions": may,
        }
        for key, may in _KEYS.items()
    ]
    (folder / "s3.json").write_text(json.dumps({"identities": identities}))
    flags = [
        f"-{part}.port{kind}"
        for part in ("s3", "master", "volume", "filer")
        for kind in ("", ".grpc")
    ]
    ports = _free_ports(len(flags))
    command = [
        "weed",
        f"-logdir={folder}",
        "server",
        f"-dir={folder}",
        f"-ip={_HOST}",
        f"-ip.bind={_HOST}",
        "-s3",
    ]
    command += [f"-s3.config={folder}/s3.json", "-s3.port.iceberg=0", "-master.telemetry=false"]
    command += ["-master.peers=none", "-master.volumeSizeLimitMB=64", "-volume.max=20"]
    command += [f"{flag}={port}" for flag, port in zip(flags, ports, strict=True)]
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, cwd=folder)
    try:
        system = s3fs.S3FileSystem(**options_for(ports[0], "writer"))
        _wait_for(ports[0], system, process, folder / "log")
        yield ports[0], system
    finally:
        process.kill()
        process.wait()


def _wait_for(port, system, process, log):
    """It answers a little before it can store anything."""
    deadline = time.monotonic() + 90
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError), socket.create_connection((_HOST, port)):
            system.makedirs("data", exist_ok=True)
            system.pipe("data/ready", b"yes")
            return
        time.sleep(0.1)
    raise AssertionError(f"SeaweedFS did not start: {log.read_text()[-2000:]}")


class Proxy(socketserver.ThreadingTCPServer):
    """Passes requests on. It cuts the next `drops` answers that hold part of a file."""

    daemon_threads = True

    def __init__(self, port):
        super().__init__((_HOST, 0), _Relay)
        self.target, self.port, self.drops, self.requests = port, self.server_address[1], 0, []
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()


class _Relay(socketserver.BaseRequestHandler):
    """Serves one connection of a `Proxy`."""

    def handle(self):
        with (
            socket.create_connection((_HOST, self.server.target)) as store,
            contextlib.suppress(OSError),
        ):
            threading.Thread(target=self._ask, args=(store,), daemon=True).start()
            while data := store.recv(2**16):
                if self.server.drops > 0 and data.startswith(b"HTTP/1.1 206"):
                    self.server.drops -= 1
                    self.request.sendall(data[: data.index(b"\r\n\r\n") + 5])
                    self.request.shutdown(socket.SHUT_RDWR)
                    return
                self.request.sendall(data)

    def _ask(self, store):
        with contextlib.suppress(OSError):
            while data := self.request.recv(2**16):
                self.server.requests.append(data.partition(b"\r\n")[0].decode(errors="replace"))
                store.sendall(data)
