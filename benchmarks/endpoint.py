"""`thorflow endpoint` under 16 clients, against `thorflow.load` on the same files.

The clients share the machine's cores with the endpoint.
"""

import argparse
import http.client
import itertools
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

import thorflow

CLIENTS = 16
_HEAD = b'--x\r\nContent-Disposition: form-data; name="file"; filename="photo"\r\n\r\n'


def served_rate(port: int, files: list[Path]) -> float:
    def client(share: list[Path]) -> None:
        connection = http.client.HTTPConnection("127.0.0.1", port)
        for file in share:
            body = _HEAD + file.read_bytes() + b"\r\n--x--\r\n"
            kind = {"Content-Type": "multipart/form-data; boundary=x"}
            connection.request("POST", "/predict", body, kind)
            response = connection.getresponse()
            assert response.read() and response.status == 200

    began = time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as threads:
        list(threads.map(client, (files[first::CLIENTS] for first in range(CLIENTS))))
    return len(files) / (time.perf_counter() - began)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.endpoint", description=__doc__)
    parser.add_argument("model")
    parser.add_argument("photos", type=Path)
    parser.add_argument("--store", default="thorflow-store")
    parser.add_argument("--each-round", type=int, default=256, help="of the three for the rates")
    parser.add_argument("--requests", type=int, default=10_000, help="for the memory")
    arguments = parser.parse_args()
    photos = itertools.cycle(sorted(filter(Path.is_file, arguments.photos.rglob("*"))))
    model = thorflow.load(arguments.model, arguments.store, "CPU")
    command = [Path(sys.executable).with_name("thorflow"), "endpoint", arguments.model, "--port=0"]
    with subprocess.Popen(
        [*command, f"--store={arguments.store}"], stdout=subprocess.PIPE
    ) as server:
        try:
            assert server.stdout is not None
            port = int(server.stdout.readline().rpartition(b":")[2])
            rates = []
            for _ in range(3):
                files = list(itertools.islice(photos, arguments.each_round))
                began = time.perf_counter()
                model.predict(files)
                rates.append((len(files) / (time.perf_counter() - began), served_rate(port, files)))
            loaded, served = map(statistics.median, zip(*rates, strict=True))
            print(f"{served:.1f} images/s against {loaded:.1f}: {served / loaded:.0%}", flush=True)
            for done in range(1000, arguments.requests + 1, 1000):
                served_rate(port, list(itertools.islice(photos, 1000)))
                mebibytes = psutil.Process(server.pid).memory_info().rss >> 20
                print(f"After {done:,} more requests: {mebibytes} MiB", flush=True)
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
