"""The last commit's tests with a newer compiler and libraries, libmicrohttpd 1.0 among them."""

import subprocess

from engine import bare_system, run


def test_scripts_test():
    with bare_system("trixie") as inside:
        assert run(*inside, "cat", "/etc/debian_version").startswith("13")
        assert subprocess.run([*inside, "scripts/test", "-q"]).returncode == 0
