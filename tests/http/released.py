"""The last release, built from the repository's history."""

import os
import subprocess
from pathlib import Path

import pytest

from daemon import ROOT

COMMIT = "4281ae3"


def build_release() -> Path:
    """Its build folder. Without the history this skips the test, but never in CI."""
    folder = ROOT / "build" / f"release-{COMMIT}"
    if not (folder / "source").exists():
        archive = subprocess.run(["git", "archive", COMMIT], cwd=ROOT, capture_output=True)
        if archive.returncode != 0:
            reason = f"commit {COMMIT} is not here; a shallow clone needs 'git fetch --unshallow'"
            (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
        (folder / "unpacking").mkdir(parents=True, exist_ok=True)
        subprocess.run(["tar", "-xC", folder / "unpacking"], input=archive.stdout, check=True)
        (folder / "unpacking").rename(folder / "source")
    if not (folder / "build/build.ninja").exists():
        subprocess.run(["meson", "setup", folder / "build", folder / "source"], check=True)
    subprocess.run(["ninja", "-C", folder / "build"], check=True)
    return folder / "build"
