"""Sources on a real SFTP server and a real HTTPS server."""

import getpass
import os
import shutil
import ssl
import subprocess
import threading

import fsspec
import pytest
from flask import Flask, send_from_directory
from werkzeug.serving import make_server

from tests.s3 import listens
from tests.support import wait_for, write_colours
from thorflow.cluster.plan import free_port
from thorflow.data.prepare import prepare
from thorflow.errors import InputError
from thorflow.storage.folder import Folder

SSHD = "/usr/sbin/sshd"


@pytest.fixture
def fingerprint(tmp_path):
    write_colours(tmp_path / "served/images", train=3, val=2)
    for kind in ("zip", "gztar"):
        shutil.make_archive(tmp_path / "served/packed", kind, tmp_path / "served/images")
    return prepare(f"{tmp_path}/served/images", f"{tmp_path}/local").fingerprint


@pytest.fixture
def sftp(tmp_path, monkeypatch):
    if not os.path.exists(SSHD) or os.geteuid():
        pytest.skip("It needs sshd and root.")
    os.makedirs("/run/sshd", exist_ok=True)
    key, port = tmp_path / "key", free_port()
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    (tmp_path / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {key}\nAuthorizedKeysFile {key}.pub\n"
        "StrictModes no\nPidFile none\nSubsystem sftp internal-sftp\n"
    )
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".ssh").mkdir()
    public = key.with_suffix(".pub").read_text()
    (tmp_path / ".ssh/known_hosts").write_text(f"[127.0.0.1]:{port} {public}")
    only_this_key = {"key_filename": str(key), "look_for_keys": False, "allow_agent": False}
    monkeypatch.setitem(fsspec.config.conf, "sftp", only_this_key)
    with subprocess.Popen([SSHD, "-D", "-f", tmp_path / "sshd_config"]) as server:
        wait_for(lambda: listens("127.0.0.1", port), 30)
        yield f"sftp://{getpass.getuser()}@127.0.0.1:{port}{tmp_path}/served"
        server.kill()


@pytest.fixture
def https(tmp_path, monkeypatch):
    certificate, key = tmp_path / "certificate", tmp_path / "tls-key"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test"
    request += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-out", certificate, "-keyout", key], check=True)
    app = Flask(__name__)
    app.get("/<path:name>")(lambda name: send_from_directory(tmp_path / "served", name))
    server = make_server("127.0.0.1", 0, app, threaded=True, ssl_context=(certificate, key))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    monkeypatch.setitem(
        fsspec.config.conf, "https", {"ssl": ssl.create_default_context(cafile=certificate)}
    )
    yield f"https://127.0.0.1:{server.port}"
    server.shutdown()


@pytest.mark.parametrize(
    ("server", "names"),
    [
        ("sftp", ["images", "packed.zip", "packed.tar.gz"]),
        ("https", ["packed.zip", "packed.tar.gz"]),
    ],
)
def test_it_gives_the_same_dataset_and_is_no_store(
    request, tmp_path, fingerprint, caplog, server, names
):
    url, store = request.getfixturevalue(server), f"{tmp_path}/store"
    caplog.set_level("INFO", "thorflow")
    for name in names:
        assert prepare(f"{url}/{name}", store).fingerprint == fingerprint
        caplog.clear()
        prepare(f"{url}/{name}", store)
        assert "The data is unchanged since it was prepared." in caplog.messages
    with pytest.raises(InputError, match=r"absent\.zip"):
        prepare(f"{url}/absent.zip", store)
    with pytest.raises(InputError, match="a source of data, but no store"):
        Folder(url).write("file", b"")


def test_a_refused_login_is_bad_input(sftp, tmp_path):
    with pytest.raises(InputError, match="Can't log in"):
        prepare(sftp.replace(getpass.getuser(), "nobody-here", 1), f"{tmp_path}/store")


@pytest.mark.parametrize("chain", ["", "zip://images/a::"])
def test_a_host_key_that_is_unknown_or_has_changed_is_refused(sftp, tmp_path, chain):
    known = tmp_path / ".ssh/known_hosts"
    host = known.read_text().split()[0]
    subprocess.run(
        ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / "b"], check=True
    )
    for line, words in ((f"{host} {(tmp_path / 'b.pub').read_text()}", "differs"), ("", "has no")):
        known.write_text(line)
        with pytest.raises(InputError, match=words):
            Folder(f"{chain}{sftp}/packed.zip")
