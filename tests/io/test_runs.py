"""Model files are sorted into runs, and two runs are never taken for one."""

from pathlib import Path

import oracle
import pytest

from eofx import InputError
from eofx.io.fields.runs import find_runs

FIELD = oracle.field(4)[:, :2, :2]
EARLY = slice(0, 2)
LATE = slice(2, 4)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(path, steps=EARLY, names="psl", **attrs):
    Path(path).parent.mkdir(exist_ok=True)
    dataset = FIELD[steps].to_dataset(name="x").drop_vars("x")
    dataset.assign(dict.fromkeys(names.split(), FIELD[steps])).assign_attrs(attrs).to_netcdf(path)


def found(named=None, observed="slp", variables=()):
    runs = find_runs([] if named else ["**/*.nc"], named or {}, observed, variables)
    return {(run.model, run.member): [path.name for path in run.paths] for run in runs}


def cmip(model="M", member="r1i1p1f1", experiment="historical"):
    return {"source_id": model, "variant_label": member, "experiment_id": experiment}


def test_attributes_join_periods_and_part_members_and_experiments():
    write("a.nc", **cmip())
    write("b.nc", LATE, **cmip())
    write("c.nc", **cmip(member="r10i1p1f1"))
    write("d.nc", **cmip(member="r2i1p1f1"))
    write("e.nc", **cmip("N"))
    write("f.nc", LATE, **cmip("N", experiment="ssp126"))
    assert list(found().items()) == [
        (("M", "r1i1p1f1"), ["a.nc", "b.nc"]),
        (("M", "r2i1p1f1"), ["d.nc"]),
        (("M", "r10i1p1f1"), ["c.nc"]),
        (("N historical", "r1i1p1f1"), ["e.nc"]),
        (("N ssp126", "r1i1p1f1"), ["f.nc"]),
    ]
    assert found({"N": ["e.nc", "[ef].nc"]}) == {("N", "r1i1p1f1"): ["e.nc", "f.nc"]}
    assert len(found({"both": ["a.nc", "f.nc"]})) == 2


def test_cmip5_and_cordex_attributes():
    for number in (1, 2):
        rip = {"realization": number, "initialization_method": 1, "physics_version": 1}
        write(f"a{number}.nc", model_id="M", **rip)
        write(f"b{number}.nc", model_id="RCM", driving_model_id=f"G{number}")
    assert list(found()) == [("M", "r1i1p1"), ("M", "r2i1p1"), ("RCM G1", ""), ("RCM G2", "")]


def test_names_serve_where_there_are_no_attributes():
    write("psl_Amon_M_historical_r1i1p1f1_gn_198001-198002.nc")
    write("psl_Amon_M_historical_r1i1p1f1_gn_198003-198004.nc", LATE)
    write("own.1980.nc")
    write("own.1981.nc", LATE)
    write("own2.nc", LATE)
    write("pair_r1i1p1.nc")
    write("pair_r2i1p1.nc")
    write("x/psl.nc")
    write("y/psl.nc", LATE)
    assert {key: len(paths) for key, paths in found().items()} == {
        ("M", "r1i1p1f1"): 2,
        ("own", ""): 2,
        ("own2", ""): 1,
        ("pair", "r1i1p1"): 1,
        ("pair", "r2i1p1"): 1,
        ("psl x", ""): 1,
        ("psl y", ""): 1,
    }


def test_a_name_that_contradicts_the_attribute_is_another_member():
    write("M_r1i1p1f1.nc", **cmip())
    write("M_r2i1p1f1.nc", LATE, **cmip())
    assert list(found()) == [("M", "r1i1p1f1"), ("M", "r2i1p1f1 (r1i1p1f1)")]


def test_named_files_are_members_if_they_start_together():
    write("one.nc")
    write("two.nc", slice(0, 3))
    write("later.nc", LATE)
    assert list(found({"M": ["one.nc", "two.nc"]})) == [("M", "one"), ("M", "two")]
    assert found({"M": ["one.nc", "later.nc"]}) == {("M", ""): ["one.nc", "later.nc"]}


def test_a_name_cannot_take_the_place_of_another_model():
    write("M.nc")
    write("other.nc")
    with pytest.raises(InputError, match="Put M= before them all"):
        find_runs(["M.nc"], {"M": ["other.nc"]}, "slp")
    assert len(found({"M": ["M.nc", "other.nc"]})) == 2


@pytest.mark.parametrize(
    ("names", "observed", "given", "expected"),
    [
        ("PSL Z3", "slp", (), "PSL"),
        ("psl zg", "hgt", (), "zg"),
        ("psl slp", "slp", (), "slp"),
        ("pressure", "slp", (), "pressure"),
        ("psl", "pressure", (), "psl"),
        ("psl", "hgt", (), ""),
        ("psl zg", "pressure", (), ""),
        ("tas psl", "sst", ("ts", "tas"), "tas"),
        ("psl", "slp", ("zg",), ""),
    ],
)
def test_the_variable_is_the_observed_quantity(names, observed, given, expected):
    write("a.nc", names=names)
    (run,) = find_runs(["a.nc"], {}, observed, given)
    assert (run.variable, run.fault is None) == (expected, bool(expected))


def test_a_damaged_part_fails_its_run():
    write("psl_Amon_M_historical_r1i1p1f1_gn_1980.nc", **cmip())
    Path("psl_Amon_M_historical_r1i1p1f1_gn_1981.nc").write_text("half a download")
    (run,) = find_runs(["*.nc"], {}, "slp")
    assert "1981.nc" in str(run.fault)
