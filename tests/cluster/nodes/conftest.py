import contextlib
import os
import shutil

import pytest

from tests.cluster.nodes.network import Network


@pytest.fixture
def network(tmp_path):
    if os.geteuid() or not shutil.which("ip"):
        pytest.skip("Network namespaces need root and iproute2.")
    with contextlib.ExitStack() as cleanup:
        yield Network(tmp_path, cleanup)
