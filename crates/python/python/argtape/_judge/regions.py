"""Where in an output the error is beyond what rounding explains."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
import torch

#: The RMS error, over that of rounding, above which an output is wrong.
ALARM = 3.0
#: A region of n elements is allowed `ALARM + _CHANCE / sqrt(n)`, since few errors can all be large by chance.
_CHANCE = 9.0
_TILE = 16


class Survey(NamedTuple):
    overall: float
    #: The largest share of its allowance that any region uses. Above 1, the output is wrong.
    strain: float
    #: The ranges of the region that best shows the error, and its ratio; unless that is the whole.
    region: tuple[list[tuple[int, int]], float] | None


def survey(squares: torch.Tensor) -> Survey:
    """`squares` has, for each element, the square of its error over that of rounding."""
    count = squares.numel()
    overall = math.sqrt(squares.sum(dtype=torch.float64) / count)
    peak = math.sqrt(squares.max())
    if peak <= ALARM:
        return Survey(overall, peak / ALARM, None)
    rows, columns = [1, 1, *squares.shape][-2:]
    matrices = squares.reshape(-1, rows, columns)
    strain = overall / (ALARM + _CHANCE / math.sqrt(count))
    best = _weight(overall**2, count) if strain > 1 else 0.0
    region = None
    tile = min(_TILE, rows), min(_TILE, columns)
    blocks = (rows, columns), (1, columns), (rows, 1), tile, (1, tile[1]), (1, 1)
    for block in dict.fromkeys(blocks):
        if block[0] * block[1] == count:
            continue
        sizes = torch.outer(_lengths(rows, block[0]), _lengths(columns, block[1]))
        means = torch.nn.functional.avg_pool2d(matrices, block, ceil_mode=True, divisor_override=1) / sizes
        strains = means.sqrt() / (ALARM + _CHANCE / sizes.sqrt())
        strain = max(strain, float(strains.max()))
        weights = torch.where(strains > 1, _weight(means, sizes), 0)
        if weights.max() > best:
            best = float(weights.max())
            matrix, row, column = map(int, np.unravel_index(int(weights.argmax()), weights.shape))
            ranges = [(int(at), int(at) + 1) for at in np.unravel_index(matrix, squares.shape[:-2])]
            ranges.append((row * block[0], min((row + 1) * block[0], rows)))
            ranges.append((column * block[1], min((column + 1) * block[1], columns)))
            region = ranges[-squares.dim() :], math.sqrt(means[matrix, row, column])
    return Survey(overall, strain, region)


def _weight(mean_square: torch.Tensor, size: torch.Tensor) -> torch.Tensor:
    """Largest for the region that holds most of the error and little else."""
    return mean_square * size**0.8


def _lengths(total: int, step: int) -> torch.Tensor:
    return (total - torch.arange(0, total, step)).clamp(max=step).float()
