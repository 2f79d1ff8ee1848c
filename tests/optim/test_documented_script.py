import re
import subprocess
import sys
from pathlib import Path


def test_the_script_in_the_docs_learns_without_prefect(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "thor.md").read_text()
    script = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    check = "import sys\nassert 'prefect' not in sys.modules\n"
    (tmp_path / "script.py").write_text(script + check)
    output = subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path, text=True)
    assert float(output.splitlines()[-1]) < 0.7  # it starts at ln 10 = 2.3
