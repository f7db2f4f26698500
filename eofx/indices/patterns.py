"""The EOF behind an index: which one it is, its sign, and its PC."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from eofx.errors import InputError
from eofx.indices.definitions import Definition, look_up
from eofx.indices.periods import in_years
from eofx.indices.places import along_time, in_box, monthly, timeline_of
from eofx.methods.eof import fit
from eofx.preprocess.area_means import area_mean
from eofx.results.models.anomalies import LESS_MEAN
from eofx.results.modes import Modes, decomposition_of, rearranged
from eofx.stats.own_pcs import origin_of, with_origin

_CANDIDATES = 4  # the leading EOFs among which a later mode is looked for
_PREFERENCE = 1.5  # for the usual place: a few boxes judge a pattern too roughly to settle a tie


class Pattern(NamedTuple):
    """The leading modes up to that of the index, which is the last and has the index's sign."""

    leading: Modes
    record: xr.DataArray  # every step of the domain, as the modes take it

    @property
    def mode(self) -> Modes:
        """The index's mode alone. Tests of eigenvalues would take a later one for the first."""
        if self.leading.n_modes == 1:
            return self.leading
        last = np.array([self.leading.n_modes - 1])
        return Modes(decomposition_of(self.leading).rearranged(last))

    def series(self) -> xr.DataArray:
        """With the earlier modes, which across gaps would otherwise leak into this one."""
        record = self.record
        dates = []
        if not timeline_of(record).by_month:
            # Without dates, days are projected one by one, and not averaged as the fitted months.
            dates = [name for name, coord in record.coords.items() if record.dims[0] in coord.dims]
        pcs = self.leading.project(record.drop_vars(dates), missing=())
        return with_origin(along_time(record, pcs.values[:, -1]), origin_of(pcs))


def pattern_of(field: xr.DataArray, entry: Definition, early: dict[str, Any]) -> Pattern:
    """Fit the base period of one member. `early` is the preprocessing that comes first."""
    assert entry.domain is not None
    budget = early["max_memory"]
    keeps_days = entry.daily and not timeline_of(field).by_month
    if keeps_days or entry.less:
        record, weights = in_box(field, entry.domain, entry.daily, **early)
        climatology: Any = "mean"
    else:  # the modes hold the climatology, and so can project raw values
        record, weights = in_box(field, entry.domain, climatology=None, **early)
        record.attrs = {key: field.attrs[key] for key in record.attrs if key in field.attrs}
        climatology = "auto"
    if entry.less:
        mean = in_box(field, entry.less, **early).mean(budget)
        record = record.copy(data=(record - mean).data)

    base = in_years(monthly(record), early["base_period"])
    n_modes = 1 if entry.mode == 1 else min(_CANDIDATES, len(base))
    modes = fit(
        base, n_modes, weights=weights, climatology=climatology, missing=(), max_memory=budget
    )
    number = _number_of(entry, modes, weights)

    signs = np.ones(number)
    signs[-1] = np.sign(_likeness(entry, modes, weights)[number - 1])
    leading = rearranged(modes, np.arange(number), signs)
    noted = decomposition_of(leading).with_details(index=entry.name, eof=number)
    if entry.less:  # so that a model loses that mean too
        noted = noted.with_details(**{LESS_MEAN: list(entry.less.lat)})
    return Pattern(type(leading)(noted), record)


def _number_of(entry: Definition, modes: Modes, weights: xr.DataArray) -> int:
    """Later EOFs change places from one record to the next, so they are known by their centres."""
    if entry.mode == 1:
        return 1
    from scipy.optimize import linear_sum_assignment

    rivals = [entry, *map(look_up, entry.rivals)]
    needed = max(rival.mode for rival in rivals)
    if modes.n_modes < needed:
        raise InputError(
            f"{entry.name} is one of the leading {needed} EOFs, and the base period has only "
            f"{modes.n_modes}. Give a longer record."
        )
    likeness = np.abs([_likeness(rival, modes, weights) for rival in rivals])
    likeness /= np.linalg.norm(likeness, axis=1, keepdims=True)
    for row, rival in enumerate(rivals):
        likeness[row, rival.mode - 1] *= _PREFERENCE
    _, matches = linear_sum_assignment(likeness, maximize=True)
    return int(matches[0]) + 1


def _likeness(entry: Definition, modes: Modes, weights: xr.DataArray) -> np.ndarray:
    """The entry's sum of boxes, in each pattern scaled to the same size."""
    shapes = modes.patterns / np.sqrt(modes.eigenvalues)
    assert isinstance(shapes, xr.DataArray)
    lacking = InputError(
        f"The field has no anomalies in {', '.join(map(str, entry.terms))}, which set the sign "
        f"of {entry.name}. Give a field with data there."
    )
    total = np.zeros(modes.n_modes)
    for box in entry.terms:
        try:
            mean = area_mean(shapes, lat=box.lat, lon=box.lon, weights=weights, missing=())
        except InputError as error:
            raise lacking from error
        total += box.weight * mean.values
    if not total.any():
        raise lacking
    return total
