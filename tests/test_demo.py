import subprocess
import sys
from pathlib import Path


def test_the_demo_runs_to_its_end():
    command = [sys.executable, "-m", "tests.demo"]
    done = subprocess.run(command, cwd=Path(__file__).parent.parent, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Six readings, six records" in done.stdout
