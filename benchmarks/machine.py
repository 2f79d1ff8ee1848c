"""Names the machine on which a benchmark runs."""

import platform
import re
from pathlib import Path

from thorflow.cluster.plan import usable_cores

_FEATURES = ("avx2", "avx512f", "avx512_bf16", "amx_bf16", "sve")


def processor_name() -> str:
    """A virtual machine may give only the brand, so the family and the features follow."""
    text = Path("/proc/cpuinfo").read_text()
    fields = dict(re.findall(r"^(model name|cpu family)\s*: (.*)$", text, re.MULTILINE))
    features = ", ".join(name for name in _FEATURES if name in text.split())
    name = fields.get("model name", platform.machine())
    return f"{name} (family {fields.get('cpu family', '?')}; {features}), {usable_cores()} cores"
