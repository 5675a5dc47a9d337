"""The parts of the reference that are not plain NumPy, against exact arithmetic."""

from fractions import Fraction

import numpy as np

import reference


def nearest_float32(exact):
    guess = np.float32(float(exact))
    around = [np.nextafter(guess, -np.inf), guess, np.nextafter(guess, np.inf)]
    return min(around, key=lambda x: (abs(Fraction(float(x)) - exact), x.view(np.uint32) & 1))


def test_fma32_rounds_once(rng):
    a, b, c = rng.standard_normal((3, 500), np.float32)
    # (1 + 2^-12)^2 lies on a tie, which an addend too small for float64 must still break.
    a[:2] = b[:2] = 1 + 2.0**-12
    c[:2] = 2.0**-80, -(2.0**-80)
    exact = [Fraction(x) * Fraction(y) + Fraction(z) for x, y, z in np.float64([a, b, c]).T]
    result = reference.fma32(a, b, c)
    assert result.tolist() == [nearest_float32(value) for value in exact]
    assert result[0] != result[1]


def test_fma64_keeps_the_low_half_of_the_product():
    assert reference.fma64(1 + 2.0**-30, 1 - 2.0**-30, -1) == -(2.0**-60)
