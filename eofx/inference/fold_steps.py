"""The preprocessing of one fold, as it runs on a panel of cells."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from eofx.preprocess.preprocessor import Pipeline
from eofx.preprocess.steps import Parameters


class FoldSteps(NamedTuple):
    """How a fold preprocesses one panel. It travels to the workers, and holds no values."""

    pipeline: Pipeline  # for all samples
    train: np.ndarray
    hidden: np.ndarray | None  # rows of a whole record; None if the samples are the record
    fill: np.ndarray | None = None  # (training rows, rank): the left factor of the gaps' estimates

    def fit(self, panel: np.ndarray) -> tuple[np.ndarray, Parameters]:
        """The anomalies of the training rows, with their gaps, and the parameters."""
        with np.errstate(invalid="ignore", divide="ignore"):
            if self.hidden is None:
                steps, rows = self.pipeline.take(self.train)
                return steps.fit(panel[rows], overwrite=True)
            known = panel.copy()
            known[self.hidden] = np.nan
            values, parameters = self.pipeline.fit(known, overwrite=True)
        return values[self.train], parameters

    def completed(self, panel: np.ndarray, right: np.ndarray | None = None) -> Training:
        """Filled and centred. `right` is the right factor of the gaps' estimates."""
        values, parameters = self.fit(panel)
        gaps = None
        if self.fill is not None and right is not None:
            gaps = np.isnan(values)
            np.copyto(values, (self.fill @ right).astype(values.dtype), where=gaps)
        if gaps is not None or self.hidden is not None:
            mean = values.mean(axis=0, dtype=float).astype(values.dtype)
            values -= mean
            parameters["mean"] = parameters["mean"] + mean
        return Training(values, gaps, parameters)

    def apply(self, panel: np.ndarray, rows: np.ndarray, parameters: Parameters) -> np.ndarray:
        """The anomalies of any samples."""
        if not rows.size:
            return panel[:0]
        steps, needed = self.pipeline.take(rows)
        return steps.transform(panel[needed], parameters)


class Training(NamedTuple):
    """A panel's scaled, centred anomalies in the training rows."""

    values: np.ndarray
    gaps: np.ndarray | None  # where they were filled
    parameters: Parameters
