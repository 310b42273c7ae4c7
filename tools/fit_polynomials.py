"""Derives the constants of src/blocks/math: python tools/fit_polynomials.py > src/blocks/math/coefficients.hpp

Each polynomial is a weighted minimax fit by Remez's exchange, on a grid. Needs mpmath.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import mpmath as mp

mp.mp.prec = 200
Real = Any


@dataclass
class Fit:
    name: str
    comment: str
    function: Callable[[Real], Real]
    # Turns the polynomial's error into the relative error of the result that it is part of.
    weight: Callable[[Real], Real]
    interval: tuple[Real, Real]
    # For float32 and float64; 0 where the format has no use for it.
    terms: tuple[int, int]


def remez(fit: Fit, terms: int) -> tuple[list[Real], Real]:
    """The coefficients from the constant term up, and the greatest weighted error."""
    low, high = fit.interval
    count = 16 * (terms + 1)
    grid = [low + (high - low) * (1 - mp.cospi((i + mp.mpf(0.5)) / count)) / 2 for i in range(count)]
    values = [fit.function(x) for x in grid]
    weights = [fit.weight(x) for x in grid]
    nodes = list(range(8, count, 16))
    for _ in range(12):
        rows = [[grid[i] ** p for p in range(terms)] + [(-1) ** n / weights[i]] for n, i in enumerate(nodes)]
        coefficients = list(mp.lu_solve(rows, [values[i] for i in nodes]))[:terms]
        errors = [(v - horner(coefficients, x)) * w for x, v, w in zip(grid, values, weights, strict=True)]
        peaks = [0]
        for i, error in enumerate(errors):
            if error * errors[peaks[-1]] < 0:
                peaks.append(i)
            elif abs(error) > abs(errors[peaks[-1]]):
                peaks[-1] = i
        while len(peaks) > terms + 1:
            peaks.pop(0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1)
        if peaks == nodes:
            break
        nodes = peaks
    return coefficients, max(abs(error) for error in errors)


def horner(coefficients: list[Real], x: Real) -> Real:
    total = mp.mpf(0)
    for coefficient in reversed(coefficients):
        total = total * x + coefficient
    return total


def rounded(value: Real, bits: int) -> Real:
    with mp.workprec(bits):
        return +value


def pieces(value: Real, widths: list[int]) -> list[Real]:
    """Numbers of so many significant bits each that sum to nearly the value."""
    parts: list[Real] = []
    for bits in widths:
        parts.append(rounded(value - sum(parts), bits))
    return parts


def print_table(name: str, comment: str, single: list[Real], double: list[Real]) -> None:
    print(f"/// {comment}\ninline constexpr Table {name} = {{")
    print("{" + ", ".join(mp.nstr(rounded(value, 24), 9) for value in single) + "},")
    print("{" + ", ".join(repr(float(value)) for value in double) + "}};\n")


def of_root(function: Callable[[Real], Real]) -> Callable[[Real], Real]:
    return lambda square: function(mp.sqrt(square))


def scaled_erfc(q: Real) -> Real:
    x = 2.5 * (1 + q) / (1 - q)
    return mp.erfc(x) * mp.exp(x * x) * (x + 2.5)


HALF_LN2 = mp.mpf(0.347)
LOG_RANGE = (0, (3 - 2 * mp.sqrt(2)) ** 2)
QUADRANT = (0, mp.mpf(0.8) ** 2)
FITS = [
    Fit("exp_terms", "exp(r) = 1 + r + r^2 P(r), for |r| <= ln(2) / 2",
        lambda r: (mp.expm1(r) - r) / r**2, lambda r: abs(r) + 0.05, (-HALF_LN2, HALF_LN2), (5, 11)),
    Fit("log_terms", "2 atanh(s) = 2 s + s^3 P(s^2), for |s| <= 3 - 2 sqrt(2)",
        of_root(lambda s: 2 * (mp.atanh(s) - s) / s**3), lambda z: z / 2, LOG_RANGE, (3, 7)),
    Fit("precise_log_terms", "2 atanh(s) = 2 s + 2/3 s^3 + s^5 P(s^2), likewise",
        of_root(lambda s: 2 * (mp.atanh(s) - s - s**3 / 3) / s**5), lambda z: z * z / 2, LOG_RANGE, (3, 8)),
    Fit("sin_terms", "sin(r) = r + r^3 P(r^2), for |r| <= 0.8",
        of_root(lambda r: (mp.sin(r) - r) / r**3), lambda z: z, QUADRANT, (3, 6)),
    Fit("cos_terms", "cos(r) = 1 - r^2 / 2 + r^4 P(r^2), likewise",
        of_root(lambda r: (mp.cos(r) - 1 + r * r / 2) / r**4), lambda z: z * z, QUADRANT, (3, 6)),
    Fit("atan_terms", "atan(t) = t + t^3 P(t^2), for |t| <= 1",
        of_root(lambda t: (mp.atan(t) - t) / t**3), lambda z: z, (0, mp.mpf(1)), (8, 20)),
    Fit("erf_terms", "erf(x) = x + x P(x^2), for |x| <= 1",
        of_root(lambda x: mp.erf(x) / x - 1), lambda z: 1, (0, mp.mpf(1)), (7, 12)),
    Fit("erfc_terms", "erfc(x) = exp(-x^2) P(q) / (x + 2.5) with q = (x - 2.5) / (x + 2.5), for 0 <= x <= 30",
        scaled_erfc, lambda q: 1 / scaled_erfc(q), (mp.mpf(-1), mp.mpf(0.85)), (10, 23)),
    Fit("normal_tail_terms", "erfc(x / sqrt(2)) / 2 = 2^P(x), for 0 <= x <= 8, with the error divided by 1 + x^2",
        lambda x: mp.log(mp.erfc(x / mp.sqrt(2)) / 2, 2), lambda x: mp.ln2 / (1 + x * x), (0, mp.mpf(8)), (12, 0)),
]  # fmt: skip


def main() -> None:
    print("#pragma once\n\n// Written by tools/fit_polynomials.py. Coefficients start with the constant term.\n")
    print('#include <cstdint>\n\n#include "blocks/math/floats.hpp"\n\nnamespace warploom::math {\n')
    for fit in FITS:
        (single, double), errors = zip(
            *(remez(fit, terms) if terms else ([], None) for terms in fit.terms), strict=True
        )
        sizes = " and ".join(f"2^{float(mp.log(error, 2)):.1f}" for error in errors if error)
        print_table(fit.name, f"{fit.comment}. Error: {sizes}.", single, double)
    for name, comment, value, single_bits, double_bits in [
        ("ln2_pieces", "ln(2); the first piece times any exponent is exact.", mp.ln2, [15, 24], [41, 53]),
        ("log10_2_pieces", "log10(2), likewise.", mp.log10(2), [15, 24], [41, 53]),
        ("log2_e_pieces", "log2(e).", 1 / mp.ln2, [24, 24], [53, 53]),
        ("log10_e_pieces", "log10(e).", 1 / mp.ln10, [24, 24], [53, 53]),
        ("two_thirds_pieces", "2 / 3.", mp.mpf(2) / 3, [24, 24], [53, 53]),
        ("half_pi_pieces", "pi / 2.", mp.pi / 2, [24, 24, 24], [53, 53, 53]),
        ("short_half_pi_pieces", "pi / 2; all but the last piece have exact products with integers to 2^12 and 2^20.",
         mp.pi / 2, [12, 12, 12, 24], [33, 33, 33, 53]),
    ]:  # fmt: skip
        print_table(name, comment, pieces(value, single_bits), pieces(value, double_bits))
    with mp.workprec(1400):
        bits = int(mp.floor(mp.ldexp(2 / mp.pi, 32 * 38)))
    words = ", ".join(f"0x{(bits >> (32 * i)) & 0xFFFFFFFF:08x}" for i in reversed(range(40)))
    print("/// The bits of 2 / pi, from that of weight 2^63 down.")
    print(f"inline constexpr std::uint32_t two_over_pi[] = {{{words}}};")
    print("\n}  // namespace warploom::math")


if __name__ == "__main__":
    main()
