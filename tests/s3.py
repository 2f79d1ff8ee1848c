"""An S3 server on loopback, and a link to it that can be cut."""

import contextlib
import shutil
import socket
import subprocess
import sys
import threading
import uuid

import fsspec

from tests.support import wait_for
from thorflow.cluster.plan import free_port

HAS_SEAWEED = shutil.which("weed") is not None
KEYS = {"AWS_ACCESS_KEY_ID": "testing", "AWS_SECRET_ACCESS_KEY": "testing-secret"}


@contextlib.contextmanager
def s3_server(folder, address="127.0.0.1"):
    """SeaweedFS if `weed` is on the PATH, and otherwise moto. Yields the port."""
    port = free_port()
    if HAS_SEAWEED:
        command = _seaweed(folder, address, port)
    else:
        command = [sys.executable, "-m", "moto.server", "-H", address, "-p", str(port)]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as server,
    ):
        try:
            wait_for(lambda: server.poll() is not None or listens(address, port))
            assert server.poll() is None, (folder / "log").read_text()
            yield port
        finally:
            server.kill()


def new_bucket():
    name = uuid.uuid4().hex
    fsspec.filesystem("s3").mkdir(name)
    return f"s3://{name}"


class Link:
    def __init__(self, target_port):
        self.port, self._target, self._sockets = 0, target_port, []
        self.mend()

    def mend(self):
        listener = socket.create_server(("127.0.0.1", self.port))
        self.port = listener.getsockname()[1]
        self._sockets.append(listener)
        threading.Thread(target=self._accept, args=(listener,), daemon=True).start()

    def cut(self):
        while self._sockets:
            with contextlib.suppress(OSError), self._sockets.pop(0) as end:
                end.shutdown(socket.SHUT_RDWR)

    def _accept(self, listener):
        with contextlib.suppress(OSError):
            while True:
                ends = listener.accept()[0], socket.create_connection(("127.0.0.1", self._target))
                self._sockets += ends
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=_forward, args=pair, daemon=True).start()


def _forward(source, target):
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)


def listens(address, port):
    with socket.socket() as client:
        return client.connect_ex((address, port)) == 0


def _seaweed(folder, address, port):
    ports = {f"{part}.port": free_port() for part in ("master", "volume", "filer")}
    ports |= {f"{part}.port.grpc": free_port() for part in ("master", "volume", "filer", "s3")}
    return [
        *("weed", "server", f"-dir={folder}", f"-ip={address}", f"-ip.bind={address}"),
        *("-s3", f"-s3.port={port}", "-s3.port.iceberg=0", "-master.telemetry=false"),
        *("-volume.max=1000", "-master.volumeSizeLimitMB=64"),
        *(f"-{name}={number}" for name, number in ports.items()),
    ]
