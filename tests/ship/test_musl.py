"""The program and the library use nothing that only glibc declares, or declares otherwise."""

import json
import shlex
from pathlib import Path

from daemon import ROOT
from engine import run

# The libraries' headers lie among glibc's, and only they may be found.
LIBRARY_HEADERS = [
    "gnutls",
    "jansson*.h",
    "microhttpd.h",
    "nettle",
    "unicase.h",
    "unictype.h",
    "unigbrk.h",
    "uninorm.h",
    "protobuf-c",
    "unistr.h",
    "unistring",
    "unitypes.h",
    "uv",
    "uv.h",
    "xxh*.h",
    "zconf.h",
    "zlib.h",
]


def test_every_source_compiles(tmp_path):
    build, headers = tmp_path / "build", tmp_path / "include"
    headers.mkdir()
    for pattern in LIBRARY_HEADERS:
        for path in Path("/usr/include").glob(pattern):
            (headers / path.name).symlink_to(path)
    run("meson", "setup", build, "--werror", cwd=ROOT)
    run("ninja", "-C", build, "proto/onnx/schema.pb-c.h")
    units = json.loads((build / "compile_commands.json").read_text())
    assert any(unit["file"].endswith("server/disk/files.c") for unit in units)
    for unit in units:
        words = shlex.split(unit["command"])
        flags = [x for x in words if x.startswith(("-I", "-D", "-W", "-std", "-m"))]
        run("musl-gcc", "-fsyntax-only", "-isystem", headers, *flags, unit["file"], cwd=build)
