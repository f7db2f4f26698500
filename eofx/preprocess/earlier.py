"""What `anomalies` did to a field before it was fitted, which a model has to go through too."""

from __future__ import annotations

import json
from typing import Any

import xarray as xr

from eofx.coords.labels import Samples, only
from eofx.coords.spans import Spacing
from eofx.preprocess.filters import is_internal, known_filter, picked_after_filter
from eofx.preprocess.options import Options

DETRENDED = "detrended"  # an attribute of anomalies: the degree, or the name of a series
STANDARDIZED = "standardized"
EARLIER = "before_fit"  # an attribute of a fitted grid


def step_attrs(options: Options, of_grid: dict) -> dict[str, str]:
    """What anomalies say of their trend and scale, beside what their source said."""
    attrs = only(steps_before(of_grid), DETRENDED, STANDARDIZED)
    if isinstance(options.detrend, xr.DataArray):
        attrs[DETRENDED] = f"by {options.detrend.name or 'a series'}"
    elif options.detrend:
        attrs[DETRENDED] = f"degree {options.detrend}"
    if options.standardize:
        attrs[STANDARDIZED] = "yes"
    return attrs


def noted(field: xr.DataArray, steps: Samples) -> dict[str, str]:
    """The attribute in which the field's grid keeps these steps, if there were any."""
    found: dict[str, Any] = only(field.attrs, DETRENDED, STANDARDIZED)
    if cut_offs := only(known_filter(field), "lowpass", "highpass"):
        spacing = Spacing.of(steps)
        if picked_after_filter(field) and not spacing.in_seconds:
            spacing = Spacing("monthly", 1)
        found |= {**cut_offs, "spacing": spacing}
    elif only(field.attrs, "lowpass", "highpass"):
        found["may_be_filtered"] = True
    if is_internal(field):
        found["internal"] = True
    return {EARLIER: json.dumps(found, default=str)} if found else {}


def steps_before(of_grid: dict) -> dict[str, Any]:
    """From the attributes of a grid, as `noted` wrote them."""
    return json.loads(of_grid.get(EARLIER, "{}"))
