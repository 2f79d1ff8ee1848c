"""What a machine has, as it tells a supervisor or `thorflow doctor`."""

import os
import platform
import re
import shutil
from importlib.util import find_spec
from pathlib import Path

from thorflow.cluster.plan import free_port, most_ranks
from thorflow.settings import Device, Section
from thorflow.storage.provenance import provenance

ADDRESS_VARIABLE = "THORFLOW_NODE_ADDRESS"
ROOT = Path("/")
CANN_IMPORTS = (
    "absl", "attr", "cffi", "decorator", "ml_dtypes", "psutil", "requests",
    "scipy", "sympy", "tornado",
)  # fmt: skip


class Machine(Section):
    address: str
    """At which the other nodes reach it."""
    port: int
    python: str
    mindspore: str
    code: str
    ranks: dict[Device, int]
    toolkit: str | None
    """CANN's version. It is empty where the toolkit does not say."""
    driver: str | None
    device_addresses: dict[int, str]
    has_ip_command: bool
    missing_for_cann: tuple[str, ...] = ()


def this_machine() -> Machine:
    made_of = provenance()
    home = os.environ.get("ASCEND_HOME_PATH")
    # sshd gives the client's address and port, then its own.
    reached_at = os.environ.get("SSH_CONNECTION", "").split()[2:3]
    network = re.findall(r"^address_(\d+)\s*=\s*(\S+)", _text(ROOT / "etc/hccn.conf"), re.MULTILINE)
    return Machine(
        address=os.environ.get(ADDRESS_VARIABLE) or next(iter(reached_at), "127.0.0.1"),
        port=free_port(),
        python=platform.python_version(),
        mindspore=made_of["packages"]["mindspore"],
        code=made_of["code"]["sha256"],
        ranks={device: most_ranks(device) for device in ("Ascend", "GPU", "CPU")},
        toolkit=_version(Path(home, "compiler/version.info")) if home else None,
        driver=_version(ROOT / "usr/local/Ascend/driver/version.info") or None,
        device_addresses={int(number): address for number, address in network},
        has_ip_command=shutil.which("ip") is not None,
        missing_for_cann=tuple(name for name in CANN_IMPORTS if find_spec(name) is None),
    )


def _version(file: Path) -> str:
    return next(iter(re.findall(r"^Version=(\S+)", _text(file), re.MULTILINE)), "")


def _text(file: Path) -> str:
    try:
        return file.read_text(errors="replace")
    except OSError:
        return ""
