"""`thorflow endpoint` as a process, in which MindSpore and Prefect can't be imported."""

import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx

_WITHOUT = "import sys; sys.modules.update(mindspore=None, prefect=None)"


@contextlib.contextmanager
def endpoint(model, store, *options, may_trace=True, **variables):
    """Unless it `may_trace`, its cache is empty and no child has MindSpore either."""
    with tempfile.TemporaryDirectory() as folder:
        if not may_trace:
            Path(folder, "sitecustomize.py").write_text(_WITHOUT)
            variables |= {"PYTHONPATH": folder, "XDG_CACHE_HOME": folder}
        program = f"{_WITHOUT}; from thorflow.cli.main import main; sys.exit(main())"
        command = [sys.executable, "-c", program, "endpoint", model, f"--store={store}", "--port=0"]
        with subprocess.Popen(
            [*command, *options], env=os.environ | variables, stdout=subprocess.PIPE, text=True
        ) as process:
            try:
                url = process.stdout.readline().split()[-1]
                with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
                    yield client
                process.terminate()
                assert process.communicate(timeout=60)[0] == "Stopped.\n"
            finally:
                process.kill()


def ask(client, *files, name="a.png", **parameters):
    parts = [("file", (name, data)) for data in files]
    return client.post("/predict", files=parts, params=parameters)


def metrics_of(client):
    lines = client.get("/metrics").text.splitlines()
    pairs = (line.rpartition(" ") for line in lines if not line.startswith("#"))
    return {name: float(value) for name, _, value in pairs}
