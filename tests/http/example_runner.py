"""Runs the programs in examples/ as a user would."""

import os
import re
import subprocess
import sys

from daemon import ROOT


def run_example(name, server) -> str:
    """Returns what it printed."""
    path = ROOT / "examples" / name
    result = subprocess.run(
        [sys.executable, path] if path.suffix == ".py" else [path],
        env=os.environ | {"Q8D_URL": server.url, "no_proxy": server.host},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def percentages(text) -> list[float]:
    return [float(number) for number in re.findall(r"([\d.]+)%", text)]
