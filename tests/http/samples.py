"""Random tensors for the operator tests, and the comparison that most of them make."""

import numpy as np

import reference
from client import assert_same
from reference import Quantized

BYTE_TYPES = ["int8", "uint8"]
INTEGER_TYPES = [*BYTE_TYPES, "int32"]
FLOAT_MAX = np.finfo(np.float32).max
FINITE_EDGES = np.float32([0, -0.0, 1e-45, -1e-40, 2.0**-126, 0.5, -1.5, 2.5, 2.0**31, -FLOAT_MAX])
EDGES = np.float32([*FINITE_EDGES, FLOAT_MAX, np.inf, -np.inf, np.nan])

# The arguments that ask a product or a sum for each type of result.
OUTPUTS = {
    "float32": {},
    "int8": {"out_type": "int8", "out_scale": 0.37, "out_zero_point": -5},
    "uint8": {"out_type": "uint8", "out_scale": 0.61, "out_zero_point": 131},
    "int32": {"out_type": "int32"},
}


def floats(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def codes(rng, dtype, *shape):
    """Uniform over the type, except that a tenth are its least or greatest value."""
    limits = np.iinfo(dtype)
    uniform = rng.integers(limits.min, limits.max, shape, endpoint=True)
    extreme = rng.choice([limits.min, limits.max], shape)
    return np.where(rng.random(shape) < 0.1, extreme, uniform).astype(dtype)


def quantized(rng, dtype, *shape, axis=None):
    """Codes with a random scale and zero point, or one of each for every index of `axis`."""
    count = () if axis is None else (shape[axis],)
    scale = rng.uniform(0.5, 4, count) / np.iinfo(dtype).max
    zero_point = codes(rng, dtype, *count)
    return Quantized(codes(rng, dtype, *shape), np.float32(scale), zero_point, axis)


def operand(rng, kind, *shape):
    """`kind` is float32, an integer type, or such a type followed by /tensor or /row."""
    dtype, _, parameters = kind.partition("/")
    if dtype == "float32":
        return floats(rng, *shape)
    if not parameters:
        return codes(rng, dtype, *shape)
    return quantized(rng, dtype, *shape, axis=0 if parameters == "row" else None)


def assert_matches_reference(client, op, /, **arguments):
    """Returns the operator's output, having found it equal to the reference's in every bit."""
    output = client.op(op, **arguments)
    assert_same(output, (reference.FUNCTIONS.get(op) or getattr(reference, op))(**arguments))
    return output


def assert_close(actual, exact):
    """Within the tolerance of the operators whose reference is float64."""
    assert (actual.dtype, actual.shape) == (np.float32, exact.shape)
    allowed = reference.TOLERANCE * np.maximum(1, np.abs(exact))
    assert np.max(np.abs(actual - exact) / allowed, initial=0) <= 1


def assert_rarely_one_apart(ours, theirs):
    """For codes from a library that rounds at other points, which shows only next to a tie."""
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    difference = np.abs(ours.astype(np.int64) - theirs)
    assert difference.max() <= 1
    assert difference.mean() < 0.002
