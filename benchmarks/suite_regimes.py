"""Four regimes in a century of winter days. The modes are fitted beforehand, outside the timing."""

import numpy as np
import xarray as xr
from harness import Case
from scipy import signal

import eofx

N_STARTS = 100  # as many as eofx takes for so long a record, before it refines the best


def modes_of_winters(_folder):
    """Ten PCs of red noise, with four overlapping states in the first three."""
    random = np.random.default_rng(0)
    time = xr.date_range("1900-03-01", "2010-03-01", freq="D")
    noise = signal.lfilter([0.53], [1, -0.85], random.normal(size=(len(time), 10)), axis=0)
    spell = np.cumsum(random.random(len(time)) < 0.2)
    corners = np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])
    noise[:, :3] += 0.6 * corners[random.integers(4, size=spell[-1] + 1)[spell]]
    table = xr.DataArray(noise * 0.9 ** np.arange(10), {"time": time}, ("time", "pc"))
    return eofx.fit(table, months="DJF")


def with_sklearn(modes):
    from sklearn.cluster import KMeans

    return KMeans(4, n_init=N_STARTS, tol=0, random_state=0).fit(modes.scores.values)


def significance_with_sklearn(modes):
    """AR(1) surrogates of each PC, and as many starts and draws as eofx takes."""
    from sklearn.cluster import KMeans

    def explained(values):
        found = KMeans(4, n_init=5, random_state=0).fit(values)
        return 1 - found.inertia_ / len(values) / values.var(axis=0).sum()

    def surrogate():
        white = random.normal(size=scores.T.shape)
        red = [signal.lfilter([1], [1, -a], row) for a, row in zip(memory, white, strict=True)]
        return np.transpose(red) * np.sqrt(1 - memory**2) * scores.std(axis=0)

    with_sklearn(modes)
    random = np.random.default_rng(0)
    scores = modes.scores.values
    memory = np.mean(scores[1:] * scores[:-1], axis=0) / scores.var(axis=0)
    return explained(scores), [explained(surrogate()) for _ in range(199)]


def cases():
    clustering = {"eofx": lambda modes: modes.regimes(4), "scikit-learn by hand": with_sklearn}
    testing = {
        "eofx": lambda modes: modes.regimes(4).significance(),
        "scikit-learn by hand": significance_with_sklearn,
    }
    return [
        Case("4 regimes of 9,900 days and 10 PCs", modes_of_winters, clustering),
        Case("The same, and their test with 199 surrogates", modes_of_winters, testing),
    ]
