"""Tables of the C source, for the tests that hold something else against them."""

import re

from daemon import ROOT


def route_table() -> dict[tuple[str, str], str]:
    """The access of each method and pattern."""
    source = (ROOT / "server/routes/routes.c").read_text()
    for name, text in reversed(re.findall(r"(?m)^#define (\w+) (.*)$", source)):
        source = re.sub(rf"\b{name}\b", text, source)
    table = re.search(r"routes\[\] = \{(.*?)\n\};", source, re.DOTALL)[1]
    found = re.findall(r'\{"([A-Z]+)", ([^,]+), Q8_ACCESS_(\w+)', table)
    routes = {(method, re.sub('[" ]', "", path)): access for method, path, access in found}
    assert len(routes) == table.count("Q8_ACCESS_") > 0
    return routes


def error_codes() -> list[str]:
    """Sorted."""
    source = "".join(
        (ROOT / f).read_text() for f in ("kernels/base/status.h", "server/http/errors.h")
    )
    return sorted(re.findall(r'X\(Q8_E\w+, "(\w+)"\)', source))


def onnx_operators() -> list[str]:
    source = (ROOT / "proto/onnx/operators.c").read_text()
    return re.findall(r'\{"(\w+)",\s+q8_onnx_op_', source)
