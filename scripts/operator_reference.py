"""Prints docs/operators.md from the reply of GET /v1/ops.

curl -s localhost:8000/v1/ops | python3 scripts/operator_reference.py > docs/operators.md
"""

import json
import sys
from typing import Any

INTRODUCTION = """\
# Operators

<!-- Made by scripts/operator_reference.py from the operator table; edit that, not this page. -->

Run one with `POST /v1/ops/NAME`, or chain several as [steps](models.md#steps). `GET /v1/ops` gives
this list as JSON, and [arithmetic.md](arithmetic.md) defines every result.

| Kind | Takes |
|---|---|
| tensor | A [tensor](formats.md) of any type, with its scale and zero point |
| tensors | A list of 1 to 1024 of those |
| floats | A tensor; integers are dequantized |
| integers | A tensor of whole numbers |
| weight | A tensor that is used packed; floats are quantized, except in the precision `float32` |
| sizes | Whole numbers that decide a shape, so they cannot be a step's result |
| word, flag | One of the listed words; `true` or `false` |

A number is a tensor too, and a string in place of a tensor is a [name](models.md#steps), so one
step's result can be the next one's `scale`. Negative axes count from the end. `qint8`, `quint8` and
`qint32` are other names for `int8`, `uint8` and `int32`.

Three rules apply in `/v1/ops` only:

- With `out_type` int32, a JSON `input` or `weight` must state its `dtype`, so that nothing is
  quantized by surprise.
- `sum` with an integer `out_type` and no `out_scale` reads bare JSON arrays exactly, as int32.
- For `sum`, a safetensors or `.npz` body supplies every tensor not named like an argument, in name
  order with digits compared as numbers. A `.npy` body supplies the slices of its first axis.
"""


def argument_row(argument: dict[str, Any]) -> str:
    choices = [word for word in argument.get("choices", []) if not word.startswith("q")]
    kind = ", ".join(f"`{word}`" for word in choices) or argument["kind"]
    default = "required" if argument["required"] else ""
    if "default" in argument:
        default = "`" + json.dumps(argument["default"]).strip('"') + "`"
    meaning = argument["help"].replace("|", "\\|")
    return f"| `{argument['name']}` | {kind} | {default} | {meaning} |"


def section(op: dict[str, Any]) -> str:
    outputs = ", ".join(f"`{name}`" for name in op["outputs"])
    note = "" if op["outputs"] == ["output"] else f" Outputs: {outputs}."
    lines = ["", f"## {op['name']}", "", op["help"] + note, ""]
    lines += ["| Argument | Kind | Default | Meaning |", "|---|---|---|---|"]
    return "\n".join(lines + [argument_row(argument) for argument in op["arguments"]]) + "\n"


if __name__ == "__main__":
    sys.stdout.write(INTRODUCTION + "".join(section(op) for op in json.load(sys.stdin)["ops"]))
