"""Standard stiff problems, from Hairer and Wanner's Solving ODEs II and from Verwer (1994). Each f works on numbers
and on traced values."""

from typing import Any, NamedTuple


class Problem(NamedTuple):
    f: Any
    y0: list
    end: float
    params: list


def robertson(t, y, p):
    slow, middle, fast = p[0] * y[0], p[2] * y[1] * y[2], p[1] * y[1] * y[1]
    return [middle - slow, slow - middle - fast, fast]


def van_der_pol(t, y, p):
    return [y[1], p[0] * (1 - y[0] ** 2) * y[1] - y[0]]


def hires(t, y, p):
    bound = 280 * y[5] * y[7]
    return [
        -1.71 * y[0] + 0.43 * y[1] + 8.32 * y[2] + p[0],
        1.71 * y[0] - 8.75 * y[1],
        -10.03 * y[2] + 0.43 * y[3] + 0.035 * y[4],
        8.32 * y[1] + 1.71 * y[2] - 1.12 * y[3],
        -1.745 * y[4] + 0.43 * y[5] + 0.43 * y[6],
        -bound + 0.69 * y[3] + 1.71 * y[4] - 0.43 * y[5] + 0.69 * y[6],
        bound - 1.81 * y[6],
        1.81 * y[6] - bound,
    ]


# Air pollution: each reaction's rate constant, the species that it takes, and those that it gives, counted from 1.
REACTIONS = [
    (0.35, [1], [2, 3]),
    (26.6, [2, 4], [1]),
    (12300, [5, 2], [1, 6]),
    (0.00086, [7], [5, 5, 8]),
    (0.00082, [7], [8]),
    (15000, [7, 6], [5, 8]),
    (0.00013, [9], [5, 8, 10]),
    (24000, [9, 6], [11]),
    (16500, [11, 2], [1, 10, 12]),
    (9000, [11, 1], [13]),
    (0.022, [13], [1, 11]),
    (12000, [10, 2], [1, 14]),
    (1.88, [14], [5, 7]),
    (16300, [1, 6], [15]),
    (4.8e6, [3], [4]),
    (0.00035, [4], [16]),
    (0.0175, [4], [3]),
    (1e8, [16], [6, 6]),
    (4.44e11, [16], [3]),
    (1240, [17, 6], [5, 18]),
    (2.1, [19], [2]),
    (5.78, [19], [1, 3]),
    (0.0474, [1, 4], [19]),
    (1780, [19, 1], [20]),
    (3.12, [20], [1, 19]),
]


def pollution(t, y, p):
    slopes = [0] * 20
    for rate, (_, taken, given) in zip(p, REACTIONS, strict=True):
        for species in taken:
            rate = rate * y[species - 1]
        for species in taken:
            slopes[species - 1] -= rate
        for species in given:
            slopes[species - 1] += rate
    return slopes


POLLUTED_AIR = [{2: 0.2, 4: 0.04, 7: 0.1, 8: 0.3, 9: 0.01, 17: 0.007}.get(species, 0) for species in range(1, 21)]

PROBLEMS = {
    "Robertson": Problem(robertson, [1, 0, 0], 1e5, [0.04, 3e7, 1e4]),
    "HIRES": Problem(hires, [1, 0, 0, 0, 0, 0, 0, 0.0057], 321.8122, [0.0007]),
    "Van der Pol": Problem(van_der_pol, [2, 0], 2000, [1000]),
    "pollution": Problem(pollution, POLLUTED_AIR, 60, [reaction[0] for reaction in REACTIONS]),
}
