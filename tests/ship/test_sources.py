"""The last commit, installed as docs/install.md describes, with its source then removed."""

import os
import shutil

import pytest

from daemon import ROOT
from engine import readme_request, run


def from_a_clone(folder):
    run("git", "clone", ROOT.as_uri(), folder / "clone")
    return folder / "clone"


def from_an_archive(folder):
    clone = from_a_clone(folder)
    run("meson", "setup", "build", cwd=clone)
    run("meson", "dist", "-C", "build", "--no-tests", cwd=clone)
    (archive,) = clone.glob("build/meson-dist/*.tar.xz")
    run("tar", "-xf", archive, "-C", folder)
    return folder / archive.name.removesuffix(".tar.xz")


@pytest.mark.parametrize("fetch", [from_an_archive, from_a_clone])
def test_the_installation_serves_the_example(spawn, tmp_path, fetch):
    sources, prefix = tmp_path / "sources", tmp_path / "prefix"
    sources.mkdir()
    source = fetch(sources)
    run("meson", "setup", "build", f"--prefix={prefix}", "--libdir=lib", cwd=source)
    run("meson", "install", "-C", "build", cwd=source)
    shutil.copy(source / "examples/embed.c", tmp_path)
    shutil.rmtree(sources)

    server = spawn(prefix / "bin/q8d", "serve", "--models", prefix / "share/q8d/models")
    server.wait_for_log("listening on")
    assert readme_request("localhost") == "one"

    paths = {"PKG_CONFIG_PATH": f"{prefix}/lib/pkgconfig", "LD_LIBRARY_PATH": f"{prefix}/lib"}
    embed = "cc embed.c $(pkg-config --cflags --libs q8) -o embed && ./embed"
    assert "\n-1.50787" in run("sh", "-c", embed, cwd=tmp_path, env=os.environ | paths)

    # A mistyped setting is only a warning, so there must be no output at all.
    unit = prefix / "lib/systemd/system/q8d.service"
    assert run("sh", "-c", f"systemd-analyze verify --man=no {unit} 2>&1") == ""
