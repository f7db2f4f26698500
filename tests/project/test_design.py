"""What the architecture promises of the code and of the public names."""

import inspect
import re
import sys
import threading
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import oracle
import pytest
import xarray as xr

import eofx
from eofx import accessor
from eofx.loading import _CLASSES

SOURCE = Path(eofx.__file__).parent
FIELD = oracle.field()
RUNS = xr.concat([FIELD, oracle.field(seed=1)], "member").assign_coords(member=["a", "b"])
RESULTS = {
    "fit": lambda: eofx.fit(FIELD, 3),
    "complex": lambda: eofx.fit(FIELD + 1j * oracle.field(seed=1), 3),
    "varimax": lambda: eofx.fit(FIELD, 3).rotate(),
    "low frequency": lambda: eofx.fit(FIELD, 3).low_frequency("2 years"),
    "hilbert": lambda: eofx.hilbert(FIELD, 3),
    "extended": lambda: eofx.extended(FIELD, 3, lags=2),
    "ppca": lambda: eofx.ppca(FIELD, 3),
    "rotated ppca": lambda: eofx.ppca(FIELD, 3).rotate(),
    "robust": lambda: eofx.robust(FIELD, 3),
    "sparse": lambda: eofx.sparse(FIELD, 3),
    "by": lambda: eofx.ppca(RUNS, 2, by="member"),
    "mca": lambda: eofx.mca(FIELD, oracle.field(seed=1), 2),
    "rotated mca": lambda: eofx.mca(FIELD, oracle.field(seed=1), 2).rotate(),
    "hilbert mca": lambda: eofx.hilbert_mca(FIELD, oracle.field(seed=1), 2),
    "lim": lambda: eofx.fit(oracle.wave(), 2).lim(),
    "pops": lambda: eofx.fit(oracle.wave(), 2).lim().pops,
    "regimes": lambda: eofx.fit(FIELD, 3).regimes(3),
    "skill": lambda: eofx.fit(FIELD, 2).cross_validate(FIELD, FIELD, lag=1, block=4),
    "evaluation": lambda: eofx.fit(FIELD, 2).evaluate({"one": FIELD, "runs": RUNS}),
    "calibration": lambda: eofx.fit(FIELD, 3).calibrate(FIELD[:, 0, 0], verification=(1980, 1983)),
}


def public(thing):
    return [name for name in dir(thing) if not name.startswith("_")]


def public_calls():
    for name in eofx.__all__:
        if inspect.isfunction(getattr(eofx, name)):
            yield name, getattr(eofx, name)
    for call in (eofx.datasets.sample, eofx.indices.catalogue, eofx.plot.field):
        yield call.__name__, call
    for cls in (*_CLASSES, eofx.plot.ModesPlot):
        for name in public(cls):
            if inspect.isfunction(getattr(cls, name)):
                yield f"{cls.__name__}.{name}", getattr(cls, name)


@pytest.mark.parametrize("make", [oracle.field, eofx.datasets.sample])
def test_a_default_fit_runs_code_in_at_most_22_files(make):
    make().eof.fit()  # imports are not the fit's
    field = make()
    files = set()

    def note(frame, *_):
        files.add(frame.f_code.co_filename)

    sys.setprofile(note)
    threading.setprofile(note)
    try:
        field.eof.fit()
    finally:
        sys.setprofile(None)
        threading.setprofile(None)
    ours = sorted(str(Path(f).relative_to(SOURCE)) for f in files if SOURCE in Path(f).parents)
    assert "linalg/svd.py" in ours
    assert len(ours) <= 22, ours


@pytest.mark.slow
@pytest.mark.parametrize("name", RESULTS)
def test_every_result_prints_plots_and_saves_and_no_name_raises(name, tmp_path):
    result = RESULTS[name]()
    for member in public(result):
        getattr(result, member)
    assert repr(result).splitlines()[0] in result._repr_html_()
    assert result.plot().axes
    plt.close("all")
    result.save(tmp_path / "result.nc")
    loaded = eofx.load(tmp_path / "result.nc")
    assert (type(loaded), repr(loaded)) == (type(result), repr(result))


def test_a_loaded_calibration_predicts_as_the_fresh_one(tmp_path):
    result = RESULTS["calibration"]()
    result.save(tmp_path / "result.nc")
    later = oracle.field(24, start="1995")
    xr.testing.assert_identical(
        eofx.load(tmp_path / "result.nc").predict(later), result.predict(later)
    )


@pytest.mark.parametrize(
    ("name", "call"), list(public_calls()), ids=lambda v: v if isinstance(v, str) else ""
)
def test_a_public_call_has_a_real_signature_and_a_full_docstring(name, call):
    signature = inspect.signature(call)
    arguments = [
        parameter for parameter in signature.parameters.values() if parameter.name != "self"
    ]
    assert not [p for p in arguments if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    assert signature.return_annotation not in (signature.empty, "Any")
    text = inspect.getdoc(call)
    assert ">>>" in text
    assert "Args:" in text or not arguments
    assert "Returns:" in text or signature.return_annotation == "None"


def test_the_accessor_has_every_function_of_a_field():
    functions = {name: call for name, call in public_calls() if name in eofx.__all__}
    first = {name: next(iter(inspect.signature(f).parameters)) for name, f in functions.items()}
    assert set(accessor.FUNCTIONS) == {n for n in first if first[n] in ("field", "left", "series")}
    assert "lowpass" in inspect.signature(FIELD.eof.fit).parameters


def test_no_class_is_more_than_one_level_below_modes():
    assert {cls.__mro__.index(eofx.Modes) for cls in _CLASSES if issubclass(cls, eofx.Modes)} == {
        0,
        1,
    }


def test_no_code_switches_on_the_method_or_rewrites_an_error():
    for path in SOURCE.rglob("*.py"):
        text = path.read_text(encoding="utf-8")
        assert not re.search(
            r"(modes|fit|self)\.method (==|!=|in) [\"(_A-Z]|str\(error\)\.replace", text
        ), path


def test_modes_cannot_be_changed():
    modes = eofx.fit(FIELD, 2, standardize=True)
    before = modes.project(FIELD)
    with pytest.raises(AttributeError):
        modes.patterns = None
    with pytest.raises(AttributeError):
        modes.anything = None
    modes.details["residual"] = 1
    for values in (array.values for array in modes.to_dataset().values()):
        if values.ndim and values.flags.writeable:
            values[...] = 0
    assert modes.residual < 1
    assert np.array_equal(modes.project(FIELD), before)


def test_each_argument_is_checked_alike_everywhere():
    with pytest.raises(eofx.InputError, match="weights must be"):
        FIELD.eof.anomalies(weights="nonsense")
    modes = eofx.fit(FIELD, 3)
    for call in (
        lambda: eofx.fit(FIELD, True),
        lambda: eofx.mca(FIELD, FIELD, True),
        lambda: modes.reconstruct(True),
        lambda: modes.rotate(n_modes=True),
        lambda: modes.calibrate(FIELD[:, 0, 0], True),
    ):
        with pytest.raises(eofx.InputError, match="n_modes=True"):
            call()


def test_rotation_keeps_the_noise_of_the_model():
    modes = eofx.ppca(FIELD, 3)
    assert modes.rotate().noise_variance == modes.noise_variance


def test_compare_says_why_it_cannot_pair_the_pcs():
    monthly = eofx.fit(FIELD, 2)
    annual = FIELD.resample(time="YS").mean()
    with pytest.raises(eofx.InputError, match="means_of"):
        annual.eof.fit(2).compare(monthly)
    assert annual.eof.means_of("year").eof.fit(2).compare(monthly).pc_correlation.notnull().all()
    assert FIELD[:60].eof.fit(2).compare(FIELD[60:].eof.fit(2)).pc_correlation.isnull().all()
