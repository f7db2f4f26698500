"""The figures of modes that are ordered by a ratio, which takes the place of the variance."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol

import xarray as xr
from matplotlib.axes import Axes

from eofx.plot import charts, series, text
from eofx.plot.results import Fit, ModesPlot


class WithRatio(Fit, Protocol):
    @property
    def ratio(self) -> xr.DataArray: ...

    @property
    def noise_ratio(self) -> xr.DataArray: ...

    @property
    def noise_threshold(self) -> xr.DataArray: ...


@dataclass(frozen=True)
class RatioPlot(ModesPlot):
    """As `ModesPlot`, with the ratios and those of noise in place of the scree."""

    _fit: WithRatio

    def _pc_name(self, mode: int) -> str:
        ratio = self._fit.ratio.sel(mode=mode)
        units = ratio.attrs["units"]
        if units == "1":
            return f"Series {mode} (ratio {ratio.item():.2f})"
        return f"Series {mode} ({text.duration(ratio.item(), units)})"

    def _draw_scree(self, ax: Axes, fraction: xr.DataArray, filled: list[int]) -> None:
        modes = fraction["mode"].values
        ratio = self._fit.ratio.sel(mode=modes)
        units = ratio.attrs["units"]
        charts.scree(ax, ratio, filled, label="Ratio" if units == "1" else units.capitalize())
        threshold = self._fit.noise_threshold.sel(mode=modes).values
        if self._fit.noise_threshold.notnull().all():
            median = self._fit.noise_ratio.sel(mode=modes).values
            style: dict[str, Any] = {"color": "tab:red", "linewidth": 0.8}
            ax.plot(modes, threshold, "--", label="Noise, 95%", **style)
            ax.plot(modes, median, ":", label="Noise, median", **style)
            ax.legend(frameon=False, fontsize=text.SMALL, loc="upper right")
        ax.set_ylim(series.HEADROOM * min(ax.dataLim.y0, 0), series.HEADROOM * ax.dataLim.y1)
