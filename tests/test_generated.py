import subprocess
import sys
from pathlib import Path


def test_generated_files_are_fresh():
    script = Path(__file__).parents[1] / "scripts/generate.py"
    done = subprocess.run([sys.executable, script, "--check"], capture_output=True, text=True)
    assert done.returncode == 0, f"Run `python scripts/generate.py`.\n{done.stdout}{done.stderr}"
