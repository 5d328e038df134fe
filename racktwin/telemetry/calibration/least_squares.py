"""Fitting a set of parameters to a set of channels, and saying which of them the data can tell."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from racktwin.errors import ConfigError
from racktwin.telemetry.calibration.observations import Observations
from racktwin.telemetry.calibration.parameters import Draft, Parameter
from racktwin.telemetry.calibration.predictions import measured_values, predicted
from racktwin.twin import Site

_STEP = 0.02
"""Of a parameter's spread. Plant comes on in stages, so a smaller step would see only the flats between them."""
_KNOWN, _SEEN = 0.1, 0.9
"""A parameter is identified if the data leave less than the first share of its spread, and unseen above the second."""
_ROUNDS = 8
_STEPS = 6
_ENOUGH = 0.3
_LEAST_WORTH = 150
"""In the fit, a channel counts as at least so many independent rows, or a wrong site file would outweigh it."""
_LEAST_NOISE = 1e-3


@dataclass(frozen=True)
class Fit:
    """`loss` is the sum of the logarithms of the channels' errors; `offsets` are in each parameter's spreads."""

    site: Site
    loss: float
    offsets: NDArray[np.float64]
    parameters: list[dict[str, Any]]


def _independent_rows(residuals: NDArray) -> float:
    """Return how many independent rows these errors are worth, from the spread of their blocks' means."""
    size = max(len(residuals) // 20, 1)
    blocks = residuals[: len(residuals) // size * size].reshape(-1, size).mean(axis=1)
    return float(
        np.clip(len(blocks) * residuals.var() / max(blocks.var(), 1e-30), min(20, len(residuals)), len(residuals))
    )


def _bounded_step(slopes: NDArray, errors: NDArray, low: NDArray, high: NDArray) -> tuple[NDArray, float]:
    """Return the step within bounds that leaves linear errors the least sum of squares, and that sum."""
    if not len(low):
        return low, float(errors @ errors)
    found = scipy.optimize.lsq_linear(slopes, -errors, (low, high), method="bvls")
    return found.x, 2.0 * found.cost


class Problem:
    """The most likely parameters, given the site file's values as a prior and errors that persist in time."""

    def __init__(self, site: Site, parameters: list[Parameter], observations: Observations, names: list[str]) -> None:
        self.site, self.parameters, self.observations, self.names = site, parameters, observations, names
        self.first, self.low, self.high, self.spread = np.array(
            [(p.value, p.low, p.high, p.spread) for p in parameters], float
        ).T
        self.lowest, self.highest = (self.low - self.first) / self.spread, (self.high - self.first) / self.spread
        together = np.array([p.value / p.spread * p.is_loss for p in parameters])
        self._whiten = np.linalg.inv(np.linalg.cholesky(np.eye(len(parameters)) + np.outer(together, together)))
        guess = predicted(site, observations, names)
        self.rows = {name: (guess[name] - measured_values(observations, name)).notna().to_numpy() for name in names}
        self.truth = {name: measured_values(observations, name).to_numpy()[rows] for name, rows in self.rows.items()}
        self._last: tuple[bytes, list[NDArray]] = (b"", [])

    def site_at(self, offsets: NDArray) -> Site:
        draft = Draft(self.site)
        for parameter, offset, value in zip(
            self.parameters, offsets, (self.first + offsets * self.spread).clip(self.low, self.high), strict=True
        ):
            if offset:
                parameter.apply(draft, float(f"{value:.6g}"))
        return draft.site()

    def residuals(self, offsets: NDArray) -> list[NDArray]:
        """The search often asks about the point that it has just tried."""
        if offsets.tobytes() != self._last[0]:
            self._last = (offsets.tobytes(), self._run(offsets))
        return self._last[1]

    def _run(self, offsets: NDArray) -> list[NDArray]:
        try:
            values = predicted(self.site_at(offsets), self.observations, self.names)
        except ConfigError:
            return [10.0 * (np.abs(truth) + 1.0) for truth in self.truth.values()]
        return [values[name].to_numpy()[self.rows[name]] - truth for name, truth in self.truth.items()]

    def _noise(self, residuals: list[NDArray]) -> list[float]:
        floors = (_LEAST_NOISE * np.abs(truth).mean() + 1e-12 for truth in self.truth.values())
        return [max(float(np.sqrt((own**2).mean())), floor) for own, floor in zip(residuals, floors, strict=True)]

    def _loss(self, offsets: NDArray) -> float:
        return float(np.log(self._noise(self.residuals(offsets))).sum())

    def _solve(self, offsets: NDArray, free: NDArray[np.bool_]) -> tuple[NDArray, NDArray, NDArray]:
        """Return better offsets, the weighted errors there, and their Jacobian by the free offsets."""
        residuals = self.residuals(offsets)
        noise = self._noise(residuals)
        weights = [np.sqrt(min(max(_independent_rows(own), _LEAST_WORTH) / len(own), 1.0)) for own in residuals]
        low, high = self.lowest[free], self.highest[free]

        def weighted(own: NDArray) -> NDArray:
            tried = offsets.copy()
            tried[free] = own
            parts = []
            for name, residual, size, weight in zip(self.names, self.residuals(tried), noise, weights, strict=True):
                # Temperatures are judged by their mean absolute error, and powers by their square, outliers apart.
                bend = 0.2 if name.endswith("_c") else 4.0
                parts.append(
                    weight * (residual / size) * np.sqrt(2.0 / (1.0 + np.sqrt(1.0 + (residual / size / bend) ** 2)))
                )
            return np.concatenate([*parts, self._whiten @ tried])

        def jacobian(own: NDArray) -> NDArray:
            here, steps = weighted(own), np.where(own + _STEP > high, -_STEP, _STEP)
            return np.column_stack(
                [
                    (weighted(own + step * unit) - here) / step
                    for step, unit in zip(steps, np.eye(len(own)), strict=True)
                ]
            )

        # Each step solves the linear problem within the bounds exactly, and is halved until it gains. On the real data
        # of benchmarks/calibration.py, SciPy's `least_squares` is slower and misses targets that this meets.
        own = offsets[free].clip(low, high)
        for _ in range(_STEPS):
            here, slopes = weighted(own), jacobian(own)
            step = _bounded_step(slopes, here, low - own, high - own)[0]
            for _ in range(5):
                if (gain := (here**2).sum() - (weighted(own + step) ** 2).sum()) > 0:
                    own = own + step
                    break
                step = step / 2
            if gain < _ENOUGH:
                break
        offsets = offsets.copy()
        offsets[free] = own
        return offsets, weighted(own), slopes

    def _needed(self, offsets: NDArray, errors: NDArray, slopes: NDArray, unseen: NDArray) -> tuple[NDArray, NDArray]:
        """Put back, smallest first, each offset that the others can make up for within one unit of chi-squared."""
        free, (turn, square) = np.ones(len(offsets), bool), np.linalg.qr(slopes)
        at_rest, cost = turn.T @ errors - square @ offsets, float(((turn.T @ errors) ** 2).sum())
        for at in np.lexsort((np.abs(offsets), ~unseen)):
            free[at] = False
            tried, new_cost = _bounded_step(square[:, free], at_rest, self.lowest[free], self.highest[free])
            if new_cost < cost + 1.0 or unseen[at]:
                offsets, cost = np.zeros(len(free)), new_cost
                offsets[free] = tried
            else:
                free[at] = True
        return offsets, free

    def fit(self, offsets: NDArray | None = None) -> Fit:
        """Fit all, then put back those that the data gave no reason to move, and fit the others again."""
        everything = np.ones(len(self.parameters), bool)
        offsets = np.zeros(len(everything)) if offsets is None else offsets
        # Each round weighs the channels by the errors that the last one left.
        for _ in range(_ROUNDS):
            before = self._loss(offsets)
            offsets, errors, slopes = self._solve(offsets, everything)
            if before - self._loss(offsets) < 0.2:
                break
        # Errors that persist say less than the fit had to assume, so the uncertainty uses their true worth.
        worth = [
            np.full(len(own), min(_independent_rows(own) / min(_LEAST_WORTH, len(own)), 1.0))
            for own in self.residuals(offsets)
        ]
        information = slopes.T @ (np.concatenate([*worth, np.ones(len(offsets))])[:, None] * slopes)
        left, alone = np.sqrt(np.diag(np.linalg.inv(information))), 1.0 / np.sqrt(np.diag(information))
        fewer, free = self._needed(offsets, errors, slopes, np.diag(slopes.T @ slopes) < _SEEN**-2)
        fewer = self._solve(fewer, free)[0] if free.any() else fewer
        offsets = fewer if self._loss(fewer) < self._loss(offsets) + 0.03 * len(self.names) else offsets
        described = [self._described(at, offsets[at], left[at], alone[at]) for at in range(len(free))]
        return Fit(self.site_at(offsets), self._loss(offsets), offsets, described)

    def _described(self, at: int, offset: float, left: float, alone: float) -> dict[str, Any]:
        parameter = self.parameters[at]
        value = float(np.clip(parameter.value + offset * parameter.spread, parameter.low, parameter.high))
        status = (
            "identified"
            if left < _KNOWN
            else "not seen"
            if alone > _SEEN
            else "not told apart"
            if left > 2 * alone
            else "rough"
        )
        return {
            "key": parameter.key,
            "before": float(parameter.value),
            "after": value,
            "standard_error": float(left * parameter.spread),
            "status": status,
            "at_bound": bool(offset) and min(value - parameter.low, parameter.high - value) < 0.01 * parameter.spread,
        }
