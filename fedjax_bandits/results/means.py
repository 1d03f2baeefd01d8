"""Means over seeds and their errors, which on a log include the luck of its rows.

A *sample* is a Dataset whose `value` is one metric of each run. All seeds replay the same log, so
their spread hides its noise. A log's sample therefore also holds:

- `deviations`: what each group of rows adds to the error of the value;
- `shares`: each group's share of the accepted rows, less an even share;
- `even_weight`: the weight that a row would have if all were accepted;
- `to_highest`, `to_lowest`: the change in the value if all rows had the log's extreme reward.

All are linear, so a mean or an interpolation of samples is a sample.
"""

from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.special import stdtr, stdtrit

from fedjax_bandits.results.intervals import margin, variance_slope
from fedjax_bandits.results.runs import Estimate, estimate
from fedjax_bandits.storage.names import RATIO, ROW_GROUP

PARTS = ("value", "deviations", "shares", "even_weight", "to_highest", "to_lowest")
_IN_UNITS = ("value", "deviations", "to_highest", "to_lowest")
_LARGEST_QUANTILE = 64.0  # past it, a p-value is too small to matter


class Interval(NamedTuple):
    mean: xr.DataArray
    se: xr.DataArray
    low: xr.DataArray
    high: xr.DataArray
    seeds: xr.DataArray


class _Noise(NamedTuple):
    """The two variances of a mean over seeds on a log."""

    of_rows: xr.DataArray
    of_seeds: xr.DataArray  # beyond what their different rows explain
    of_one_run: xr.DataArray
    degrees: xr.DataArray  # of freedom, by Satterthwaite's rule


def sample_of(runs: xr.Dataset, metric: str) -> xr.Dataset:
    """Return a metric of `runs.curves`, with all that its error needs."""
    value = runs[metric]
    if "accepted" not in runs or metric not in (RATIO, "reward", "accepted"):
        return xr.Dataset({"value": value})
    accepted, counts = runs["accepted"], runs["accepted_by_group"]
    rows = accepted.clip(min=1)
    extremes = runs["highest_reward"], runs["lowest_reward"]
    if metric == RATIO:
        deviations = (runs["reward_by_group"] - value * counts) / rows
        changes = [extreme - value for extreme in extremes]
    else:
        sums = runs[f"{metric}_by_group"]
        deviations = sums - value / sums.sizes[ROW_GROUP]
        changes = [extreme * accepted * (metric == "reward") for extreme in extremes]
    shares = (counts - accepted / counts.sizes[ROW_GROUP]) / rows
    parts = (value, deviations, shares, 1 / runs["rows_read"].clip(min=1), *changes)
    return xr.Dataset(dict(zip(PARTS, parts, strict=True)))


def divided(sample: xr.Dataset, divisor: xr.DataArray) -> xr.Dataset:
    return sample.assign({name: sample[name] / divisor for name in _IN_UNITS if name in sample})


def average(sample: xr.Dataset) -> Estimate:
    """Average over the seeds that have a value. On a log, `sd` is the error of a single run."""
    over_seeds = estimate(sample["value"])
    if "deviations" not in sample:
        return over_seeds
    noise = _noise(sample)
    # Two more clicks, as Agresti and Coull add, so that a run without any still has an error.
    unseen = 2 * _click(sample) ** 2
    return over_seeds._replace(
        sd=(noise.of_one_run + unseen) ** 0.5, se=(noise.of_rows + noise.of_seeds + unseen) ** 0.5
    )


def interval(sample: xr.Dataset, confidence: float) -> Interval:
    """Return Student's interval for the mean, or on a log Wilson's."""
    mean, _, se, seeds = average(sample)
    if "deviations" not in sample:
        width = se * _quantile(seeds - 1, confidence)
        return Interval(mean, se, mean - width, mean + width, seeds)
    noise = _noise(sample)
    quantile = _quantile(noise.degrees, confidence)
    down, up = (margin(noise.of_rows + noise.of_seeds, x, quantile) for x in _slopes(sample))
    return Interval(mean, se, mean - down, mean + up, seeds)


def difference(first: xr.Dataset, second: xr.Dataset, confidence: float) -> Interval:
    """Return the interval of first minus second, on the seeds where both have a value."""
    if "deviations" not in first:
        return interval(first - second, confidence)
    gap = _Gap.between(first, second)
    down, up = gap.margins(_quantile(gap.degrees, confidence).values)
    return Interval(gap.mean, gap.se, gap.mean - down, gap.mean + up, gap.seeds)


def p_value(first: xr.Dataset, second: xr.Dataset) -> xr.DataArray:
    """Return the two-sided p at which the interval of `difference` just reaches zero."""
    if "deviations" not in first:
        mean, _, se, seeds = estimate(first["value"] - second["value"])
        with np.errstate(divide="ignore", invalid="ignore"):
            reach = np.where(mean == 0, 0 * se.values, abs(mean.values) / se.values)
        return mean.copy(data=2 * stdtr(seeds.values - 1, -reach))
    gap = _Gap.between(first, second)
    gaps = gap.mean.values
    # The quantile is found by bisection, since the margins are not proportional to it.
    reach, step = np.zeros_like(gaps), _LARGEST_QUANTILE
    for _ in range(50):
        step /= 2
        reach += step * (np.where(gaps > 0, *gap.margins(reach + step)) < abs(gaps))
    return gap.mean.copy(data=2 * stdtr(gap.degrees.values, -reach)).where(gap.se.notnull())


class _Gap(NamedTuple):
    """A difference on a log. Each side's margins are joined by their correlation (Newcombe)."""

    mean: xr.DataArray
    se: xr.DataArray
    seeds: xr.DataArray
    degrees: xr.DataArray
    of_seeds: np.ndarray
    correlation: np.ndarray
    variances: list[np.ndarray]  # of each side's rows
    slopes: list[list[np.ndarray]]  # of each side, downwards and upwards

    @staticmethod
    def between(first: xr.Dataset, second: xr.Dataset) -> "_Gap":
        gap = first - second
        sides = [side.where(gap["value"].notnull()) for side in (first, second)]
        mean, _, _, seeds = estimate(gap["value"])
        noise, variances = _noise(gap), [_noise(side).of_rows for side in sides]
        product = variances[0] * variances[1]
        covariance = (sum(variances) - noise.of_rows) / 2
        correlation = (covariance / product.where(product > 0) ** 0.5).fillna(0).clip(-1, 1)
        se = (noise.of_rows + noise.of_seeds + sum(_click(side) ** 2 for side in sides)) ** 0.5

        def plain(values: xr.DataArray) -> np.ndarray:
            return values.transpose(*mean.dims).values

        return _Gap(
            mean,
            se,
            seeds,
            noise.degrees.transpose(*mean.dims),
            plain(noise.of_seeds),
            plain(correlation),
            list(map(plain, variances)),
            [list(map(plain, _slopes(side))) for side in sides],
        )

    def margins(self, quantile: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return how far the interval reaches below the mean, and above it."""
        (first_down, first_up), (second_down, second_up) = (
            [margin(variance, slope, quantile) for slope in slopes]
            for variance, slopes in zip(self.variances, self.slopes, strict=True)
        )

        def joined(one: np.ndarray, other: np.ndarray) -> np.ndarray:
            of_rows = (one - other) ** 2 + 2 * (1 - self.correlation) * one * other
            return (of_rows + quantile**2 * self.of_seeds) ** 0.5

        return joined(first_down, second_up), joined(first_up, second_down)


def _quantile(degrees: xr.DataArray, confidence: float) -> xr.DataArray:
    return degrees.copy(data=stdtrit(degrees.values, (1 + confidence) / 2))


def _mean(sample: xr.Dataset, part: str) -> xr.DataArray:
    """Average over the seeds with a value. It is NaN if one of them lacks this part."""
    seeds = sample["value"].count("seed")
    total = sample[part].where(sample["value"].notnull(), 0).sum("seed", skipna=False)
    return total / seeds.where(seeds > 0)


def _variance(deviations: xr.DataArray) -> xr.DataArray:
    """Return the variance of a sum over the groups, whose terms have been centred."""
    groups = deviations.sizes[ROW_GROUP]
    return (deviations**2).sum(ROW_GROUP, skipna=False) * groups / (groups - 1)


def _noise(sample: xr.Dataset) -> _Noise:
    _, spread, _, seeds = estimate(sample["value"])
    shared, others = _mean(sample, "deviations"), (seeds - 1).clip(min=1)
    of_rows = _variance(shared)
    # Seeds that accept different rows differ by their noise, which `of_rows` counts already.
    explained = _variance(sample["deviations"] - shared).sum("seed") / others
    between = spread.fillna(0) ** 2
    of_seeds = (between - explained).clip(min=0) / seeds.where(seeds > 0)
    share = (of_seeds / (of_rows + of_seeds).where(of_seeds > 0)).fillna(0)
    degrees = 1 / ((1 - share) ** 2 / (sample.sizes[ROW_GROUP] - 1) + share**2 / others)
    of_one_run = of_rows + explained * (1 - 1 / seeds.clip(min=1)) + seeds * of_seeds
    return _Noise(of_rows, of_seeds, of_one_run, degrees)


def _slopes(sample: xr.Dataset) -> tuple[xr.DataArray, xr.DataArray]:
    """Return how fast the variance grows as the mean falls, and as it rises."""
    shared = _mean(sample, "deviations")
    squares, cubes = ((shared**power).sum(ROW_GROUP, skipna=False) for power in (2, 3))
    row_weight = _variance(_mean(sample, "shares")) + _mean(sample, "even_weight")
    down, up = (
        variance_slope(squares, cubes, row_weight * _mean(sample, change))
        for change in ("to_lowest", "to_highest")
    )
    return -down, up


def _click(sample: xr.Dataset) -> xr.DataArray:
    """Return what one rare event adds to the mean. It is near 0 for symmetric rewards."""
    down, up = _slopes(sample)
    return down.copy(data=np.maximum(down.values, up.values)).clip(min=0)
