"""What `meson install` gives, from the build folder of the program under test."""

import json
import os
import re
import shlex
import subprocess

import numpy as np
import pytest

from client import assert_same
from daemon import BINARY, ROOT, run_q8d

BUILD = BINARY.parents[1]
HEADERS = sorted((ROOT / "include/q8").iterdir())


def output_of(*command, **options) -> str:
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert (result.returncode, result.stderr) == (0, ""), result.stdout
    return result.stdout


class Installation:
    def __init__(self, root):
        self.root = root
        output_of("meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", root)

    def find(self, pattern):
        (path,) = self.root.rglob(pattern)
        return path

    def flags(self, *options) -> list[str]:
        where = {
            "PKG_CONFIG_PATH": str(self.find("q8.pc").parent),
            "PKG_CONFIG_SYSROOT_DIR": str(self.root),
        }
        return shlex.split(output_of("pkg-config", *options, "q8", env=os.environ | where))


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    return Installation(tmp_path_factory.mktemp("installed"))


def sanitizer_flags():
    """A program must be linked with the sanitizers that its library was built with."""
    options = json.loads((BUILD / "meson-info/intro-buildoptions.json").read_text())
    (value,) = (option["value"] for option in options if option["name"] == "b_sanitize")
    names = value if isinstance(value, list) else value.split(",")
    return [f"-fsanitize={name}" for name in names if name != "none"]


@pytest.mark.parametrize("kind", ["shared", "static"])
def test_the_embedding_example_agrees_with_the_server(installed, client, tmp_path, kind):
    flags = installed.flags("--cflags", "--libs", *(["--static"] if kind == "static" else []))
    if kind == "static":
        flags[flags.index("-lq8")] = "-l:libq8.a"
    program = tmp_path / "embed"
    source = ROOT / "examples/embed.c"
    output_of("cc", "-Wall", "-Wextra", source, *flags, *sanitizer_flags(), "-o", program)
    assert ("[libq8.so.0]" in output_of("readelf", "-d", program)) == (kind == "shared")

    libraries = {"LD_LIBRARY_PATH": str(installed.find("libq8.so.0").parent)}
    rows = output_of(program, env=libraries).splitlines()[1:]
    expected = client.op(
        "linear", input=[[1, 0, -1], [2, 2, 2]], weight=[[1, 2, 3], [4, 5, 6]], bias=[0.5, 0]
    )
    assert_same(np.loadtxt(rows, np.float32), expected)


def test_only_the_declared_functions_are_exported(installed):
    text = "".join(header.read_text() for header in HEADERS)
    declared = re.findall(r"(?m)^Q8_API [^(]*?(\w+)\(", text)
    exported = output_of("nm", "-D", "--defined-only", "-j", installed.find("libq8.so"))
    assert sorted(exported.split()) == sorted(declared)


def test_the_program_does_not_need_the_library(installed):
    assert "libq8" not in output_of("readelf", "-d", installed.find("bin/q8d"))


def test_the_notices_credit_the_code_and_data_that_are_installed(installed):
    notices = installed.find("doc/q8d/NOTICES").read_text()
    assert re.search(r"Copyright \(C\) [\d-]+ Yann Collet", notices)
    assert "Redistributions in binary form" in notices and "SUCH DAMAGE." in notices
    assert "Alpaydin" in notices and "CC BY 4.0" in notices


def test_the_version_is_the_same_everywhere(installed, client):
    (version,) = installed.flags("--modversion")
    assert client.get("/").json()["version"] == version
    assert json.loads((ROOT / "proto/openapi.json").read_text())["info"]["version"] == version
    assert f"newTag: {version}\n" in (ROOT / "docker/kubernetes/kustomization.yaml").read_text()
    assert f"/q8d:{version} " in (ROOT / "docker/kserve/runtime.yaml").read_text()
    assert f"\n## {version}\n" in (ROOT / "CHANGELOG.md").read_text()


@pytest.mark.parametrize("header", [header.name for header in HEADERS])
@pytest.mark.parametrize("compiler", ["cc -xc -std=c99", "c++ -xc++ -std=c++11"])
def test_each_header_compiles_alone(installed, header, compiler):
    strict = ["-Wall", "-Wextra", "-pedantic", "-fsyntax-only", *installed.flags("--cflags")]
    output_of(*compiler.split(), *strict, "-", input=f"#include <q8/{header}>\n")


def test_the_unit_starts_the_installed_program(installed):
    program = installed.find("bin/q8d").relative_to(installed.root)
    assert f"\nExecStart=/{program} serve\n" in installed.find("system/q8d.service").read_text()


def test_the_unit_and_its_manual_use_only_specifiers_of_systemd_247(installed):
    """It drops a setting that has any other, and so does Ubuntu 22.04's 249 with %d."""
    settings = re.findall(r"(?s)```ini\n(.*?)```", (ROOT / "docs/install.md").read_text())
    assert settings
    text = installed.find("system/q8d.service").read_text() + "".join(settings)
    assert set(re.findall("%(.)", text)) <= set("abBCEfgGhHiIjJlLmnNopPsStTuUvVwW%")


def flags_of(text):
    """Each flag with its value's name, and the default that ends its description, if any."""
    entry = r"(?m)^ +((?:-\w, )?--[\w-]+(?: [A-Z]+(?:\.\w+)?\b)?)\s+.*?(?:\[(\S+)\])?$"
    flags = dict(re.findall(entry, text))
    return {usage: flags[usage] for usage in flags.keys() - {"--help", "--version"}}


def test_the_man_page_has_the_commands_flags_and_defaults_of_the_help(installed):
    plain = ["-Tascii", "-P-cbou", "-rLL=1000n"]
    page = output_of("groff", "-man", "-ww", *plain, installed.find("man1/q8d.1"))
    sections = dict(re.findall(r"(?ms)^   q8d (\w+)\n(.*?)(?=^ {0,3}\S)", page))
    assert list(sections) == re.findall(r"(?m)^  (\w+) ", run_q8d("--help").stdout)
    for command, section in sections.items():
        expected = flags_of(run_q8d(command, "--help").stdout)
        assert expected
        assert flags_of(section) == expected
