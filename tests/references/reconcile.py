"""Algorithm 1 in plain NumPy: boolean masks over all rows in each round."""

import math

import numpy as np

TIE = 1e-9


def side_of(first, second, above, epsilon):
    return (second - first if above else first - second) > epsilon * (1 + 1e-6)


def fit(first, second, y, alpha=0.05, epsilon=0.2, weights=None, bounds=(0, 1), scale=1.0):
    """The patches as (above, patched, shift), and both models after them."""
    models = [np.array(first, dtype=float), np.array(second, dtype=float)]
    points = math.ceil(2 * scale / (math.sqrt(alpha) * epsilon) * (1 - TIE))
    patches = []
    while True:
        sides = [side_of(*models, above, epsilon) for above in (0, 1)]
        shares = [np.average(side, weights=weights) for side in sides]
        if sum(shares) < alpha * (1 - TIE):
            return patches, models
        options = []
        for above, side in enumerate(sides):
            for patched, model in enumerate(models if shares[above] else ()):
                side_weights = None if weights is None else weights[side]
                error = np.average(y[side] - model[side], weights=side_weights)
                options.append((shares[above] * error**2, above, patched, error))
        largest = max(option[0] for option in options)
        _, above, patched, error = next(o for o in options if o[0] >= largest * (1 - TIE))
        shift = round(round(error * points / scale, 9)) * scale / points
        side = sides[above]
        models[patched][side] = np.clip(models[patched][side] + shift, *bounds)
        patches.append((above, patched, shift))


def replay(first, second, patches, epsilon=0.2, bounds=(0, 1)):
    models = [np.array(first, dtype=float), np.array(second, dtype=float)]
    for above, patched, shift in patches:
        side = side_of(*models, above, epsilon)
        models[patched][side] = np.clip(models[patched][side] + shift, *bounds)
    return np.column_stack(models)
