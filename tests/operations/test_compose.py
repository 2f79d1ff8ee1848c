import json
import os
import shlex
import shutil
import subprocess

import pytest

from tests.cli.typed import call_made

PASSWORDS = {"S3_PASSWORD": "a", "POSTGRES_PASSWORD": "b", "PREFECT_PASSWORD": "c"}

pytestmark = pytest.mark.skipif(not shutil.which("docker-compose"), reason="No docker-compose.")


@pytest.fixture
def config(pytestconfig):
    def read(passwords):
        file = pytestconfig.rootpath / "infra/compose.yaml"
        command = [
            "docker-compose",
            "-f",
            file,
            "--env-file",
            os.devnull,
            "config",
            "--format=json",
        ]
        environment = {"PATH": os.environ["PATH"], **passwords}
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    return read


def test_ports_are_on_loopback_and_the_worker_s_command_is_valid(config):
    services = json.loads(config(PASSWORDS).stdout)["services"]
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert [port["host_ip"] for port in ports] == ["127.0.0.1"] * 3
    served = call_made(shlex.join(services["endpoint"]["command"]), "endpoint.endpoint")
    assert served["model"] == "demo@champion"
    call = call_made(shlex.join(services["worker"]["command"]), "commands.serve")
    assert call["options"].cron == "0 2 * * *"


@pytest.mark.parametrize("missing", PASSWORDS)
def test_no_password_has_a_default(config, missing):
    refused = config(PASSWORDS | {missing: ""})
    assert refused.returncode != 0
    assert missing in refused.stderr
