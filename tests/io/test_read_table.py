"""Tables of sites, clean and as they are really saved, against the numbers that were written."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import eofx

NAMES = ["007", "NA", "St. John's", "=A1", "#2", "MO", "Day", "Zürich"]
YEARS = np.arange(1990, 1996)
VALUES = np.random.default_rng(0).uniform(20, 60, (YEARS.size, len(NAMES))).round(2)
VALUES[0, 3:] = np.nan
VALUES[3, 0] = np.nan
WIDE = pd.DataFrame(VALUES, pd.Index(YEARS, name="year"), pd.Index(NAMES, name="site"))
LONG = WIDE.melt(ignore_index=False, value_name="depth").reset_index()
TWO = "year,A,B\n2000,1,4\n2001,2,6\n2002,3,5\n"
PLACES = "name,lat,lon\nB,-45.5,-99.9\nC,0,0\nA,44.125,70.25\n"


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(text, sites=None, **options):
    Path("table.csv").write_bytes(text.encode())
    if sites is not None:
        Path("sites.csv").write_bytes(sites.encode())
        options["sites"] = "sites.csv"
    return eofx.read_table("table.csv", **options)


def test_the_lakes_and_their_positions(shared):
    files = shared / "series/usgs_iceout_new_england.csv", shared / "series/usgs_iceout_sites.csv"
    ice = eofx.read_table(files[0], sites=files[1])
    expected = pd.read_csv(files[0], index_col="year")
    assert ice.dims == ("time", "site")
    assert_array_equal(ice, expected)
    assert_array_equal(ice.time, expected.index)
    assert_array_equal(ice.site, expected.columns)
    places = pd.read_csv(files[1], index_col="name").loc[expected.columns]
    assert_allclose([ice.lat, ice.lon], places[["lat", "lon"]].T)

    # Day 99 is a value, and the day of the year is not a part of the time.
    long = expected.melt(ignore_index=False, var_name="lake", value_name="doy")
    assert_array_equal(read(long.join(places, on="lake").to_csv()), expected)


def test_the_tree_rings_as_r_wrote_them(shared):
    path = shared / "series/mbh98_noamer_treerings_1400-1980.txt"
    rings = eofx.read_table(path)
    expected = np.loadtxt(path, skiprows=1)
    assert_array_equal(rings, expected[:, 2:])
    assert_array_equal(rings.time, expected[:, 1])
    assert rings.site[0] == "ar049.txt"


SAVED = {
    "clean": WIDE.to_csv(),
    "excel": "\ufeff" + WIDE.to_csv(lineterminator="\r\n") + ",,,,,,,,\r\n" * 3,
    "german excel": WIDE.rename_axis("Jahr").to_csv(sep=";", decimal=","),
    "typeset": WIDE.to_csv().replace("'", "\u2019").replace("ü", "u\u0308"),
    "tabs": WIDE.to_csv(sep="\t", na_rep="#N/A"),
    "title and total": "Depths 1990-1995,,\n\n" + WIDE.to_csv() + "Mean" + ",40" * 8 + "\n",
    "units": WIDE.to_csv().replace("\n", "\n" + ",cm" * 8 + "\n", 1),
    "newest first": WIDE[::-1].to_csv(na_rep="-999"),
    "declared code": "# Missing value: -1\n" + WIDE.to_csv(na_rep="-1"),
    "row numbers": WIDE.reset_index().to_csv(),
    "database key": WIDE.reset_index().rename_axis("ID").to_csv(),
    "years unnamed": WIDE.rename_axis(None).to_csv(),
    "remarks": WIDE.assign(notes=["", "new gauge", "", "", "moved in 1994", ""]).to_csv(),
    "quoted with spaces": WIDE.to_csv(sep=" ", na_rep="NaN", quoting=2),
    "long": LONG.to_csv(index=False),
    "long without gaps": LONG.dropna().to_csv(),
    "long by year": LONG.sort_values("year", kind="stable").to_csv(index=False, sep="\t"),
    "long in german": LONG.to_csv(index=False, header=["Jahr", "Ort", "Wert"], sep=";"),
    "long with states": LONG.assign(state="Maine")[["state", *LONG]].to_csv(index=False),
}


@pytest.mark.parametrize("form", SAVED)
def test_every_form_gives_the_same_field(form):
    field = read(SAVED[form])
    assert field.site.values.tolist() == NAMES
    assert_array_equal(field.time, YEARS)
    assert_array_equal(field, VALUES)


@pytest.mark.parametrize(
    "form",
    ["{t:%Y-%m-%d}", "{t:%d.%m.%Y}", "{t:%Y%m}", "{t:%b %Y}", "{t:%Y},{t.month}", "{decimal:.3f}"],
)
@pytest.mark.parametrize("layout", ["wide", "long"])
def test_dates(form, layout):
    time = pd.date_range("2000-01", periods=15, freq="MS")
    stamps = [form.format(t=t, decimal=t.year + (t.month - 0.5) / 12) for t in time]
    header = "year,month" if "," in form else "time"
    rows = [f"{header},10,20", *(f"{t},{i if i > 2 else ''},{-i}" for i, t in enumerate(stamps))]
    if layout == "long":
        rows = [f"station,{header},x", *(f"10,{t},{i}" for i, t in enumerate(stamps) if i > 2)]
        rows += [f"20,{t},{-i}" for i, t in enumerate(stamps)]
    field = read("\n".join(rows))
    assert_array_equal(field.time.dt.strftime("%Y%m"), time.strftime("%Y%m"))
    assert_array_equal(field.sel(site="10"), np.r_[[np.nan] * 3, 3:15])
    assert_array_equal(field.sel(site="20"), -np.arange(15))


def test_a_site_a_year_and_its_months_in_each_row():
    rows = ["station,year,Jan,Feb,Mar,Apr,May,Jun,Jul,Aug,Sep,Oct,Nov,Dec,Annual"]
    for site, year, first in [("A", 2000, 0), ("A", 2001, 12), ("B", 2001, 50)]:
        rows.append(",".join(map(str, [site, year, *range(first, first + 12), 7])))
    field = read("\n".join(rows))
    assert_array_equal(field.time, pd.date_range("2000-01", periods=24, freq="MS"))
    assert_array_equal(field.T, [np.r_[:24], np.r_[[np.nan] * 12, 50:62]])


def test_seasons_keep_their_periods():
    field = read("site,year,season,x\nA,2000,JJA,1\nB,2000,DJF,2\nA,2000,DJF,3\n")
    assert_array_equal(field, [[3, 2], [1, np.nan]])
    assert field.time_start.dt.month.values.tolist() == [12, 6]


def test_without_a_header_the_sites_are_numbered():
    np.savetxt("matrix.txt", np.c_[YEARS, VALUES])
    field = eofx.read_table("matrix.txt")
    assert_array_equal(field, VALUES)
    assert field.site.values.tolist() == list("12345678")


def test_twelve_numbered_sites_are_not_months():
    table = pd.DataFrame(np.arange(24).reshape(2, 12), [2000, 2001], range(1, 13))
    assert_array_equal(read(table.to_csv(index_label="year")), table)


def test_a_first_row_of_one_large_value_is_not_a_range_of_years():
    table = pd.DataFrame(np.arange(2001.0, 2040).reshape(3, 13), YEARS[:3]).add_prefix("gauge ")
    table.iloc[0, 1:] = np.nan
    assert_array_equal(read(table.to_csv(index_label="year", float_format="%d")), table)


def test_one_column_settles_the_decimal_mark_of_another():
    assert_array_equal(read("year;A;B\n2000;1,234;0,5\n2001;2,345;1\n")[:, 0], [1.234, 2.345])


NINES = "year,A,B\n2000,999,999\n2001,2,600\n2002,3,1500\n"
PLOTS = "year,plot,x\n2000,1,4\n2000,2,5\n2001,1,6\n2001,2,7\n"


@pytest.mark.parametrize(
    ("text", "advice", "options", "first_row"),
    [
        (NINES, "missing=999.0", {"missing": 999}, [np.nan, np.nan]),
        (NINES, "missing=[]", {"missing": []}, [np.nan, 999]),
        (TWO.replace(",4", ",NCIC"), "missing='NCIC'", {"missing": "NCIC"}, [1, np.nan]),
        (TWO.replace("1,4", "M,-1"), "missing='M'", {"missing": ["M", -1]}, [np.nan, np.nan]),
        (PLOTS, "site_column=", {"site_column": "plot"}, [4, 5]),
        ("site,year,x,y\nA,2000,1,2\nB,2000,3,4\n", "column= from: x, y", {"column": "y"}, [2, 4]),
        ("date,A\n01/02/2000,1\n02/01/2000,2\n", "dayfirst=True", {"dayfirst": True}, [2]),
        ("year;A;B\n2000;1,234;2,345\n", "decimal=','", {"decimal": ","}, [1.234, 2.345]),
        ("date,A,B\n2000-02-30,1,2\n", "calendar='360_day'", {"calendar": "360_day"}, [1, 2]),
    ],
)
def test_an_argument_settles_a_doubt(text, advice, options, first_row):
    with pytest.raises(eofx.InputError, match=re.escape(advice)):
        read(text)
    assert_array_equal(read(text, **options)[0], first_row)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TWO.replace("B", "A"), "repeats 'A'"),
        (TWO.replace("A", ""), "line 2: '1' is in a column that has no name"),
        (TWO + "2001,7,8\n", "line 5 repeats the time of line 3"),
        ("site,year,x\nA,2000,1\nB,2000,2\nA,2000,3\n", "line 4 repeats .* line 2 for 'A'"),
        ("site,year,x\nA,2000,1\n,2001,2\nB,2000,3\n", "line 3 names no site"),
        ("year,A,B\n2000,1,<0.1\n2001,2,<0.2\n", "'<0.1' is not a number"),
        ("year,A,B\n2000,1,2000-04-20\n2001,2,2001-04-11\n", "is not a number"),
        ("site,2000,2001,2002\nA,101,102,103\nB,104,105,106\n", "Transpose"),
        ("wmo,2000,2001,2002\n1,101,102,103\n2,104,105,106\n", "Transpose"),
        ("year Long Lake Swan Pond\n2000 1 2\n2001 3 4\n", "one name for each column"),
        (TWO.replace("year", "Year (BP)"), "not calendar years"),
        (TWO.replace("year", "age_calBP"), "not calendar years"),
        ("year,A,B\n2,1,2\n1,3,4\n-1,5,6\n", "'-1' is not a year"),
        (f"Rain\n{TWO}Snow\n{TWO}", "second table starts at line 8"),
        ("year,A,B\n2000,-999,-999\n", "only missing"),
        ("site,lat,lon,year,x\nA,1,2,2000,1\nA,3,2,2001,1\n", "second latitude for 'A'"),
        ("", "no rows"),
        ("A,B,C\n110,112,113\n104,105,106\n107,108,108\n", "no column is called year"),
        ("site,year,x\nA,2000,1\n#1,2000,2\nB,2000,3\n", "line 3: '#1' may be a site"),
    ],
)
def test_a_faulty_table_is_refused(text, message):
    with pytest.raises(eofx.InputError, match=f"table.csv: .*{message}"):
        read(text)


def test_column_does_not_pick_a_site():
    with pytest.raises(eofx.InputError, match=r"\.sel\(site="):
        read(TWO, column="A")


@pytest.mark.parametrize(
    "sites",
    [
        PLACES,
        "\ufeffSites 2020;;\r\nStation;Longitude;Latitude\r\nA;70,25;44,125\r\nB;-99,9;-45,5\r\n;;",
        "# id lat lon\nA 44.125 70.25\nB -45.5 -99.9\nFrom a GPS\n",
        '"name"\t"lat"\t"lon"\n"1"\t"A"\t44.125\t70.25\n"2"\t"B"\t-45.5\t-99.9\n',
        'name,code,lat,long\n"Lake A, Maine",A,44.125°N,70.25 E\nLake B,B,S45.5,99.9W\n',
        ",Lat (°S),Lon_degW\nA,44.125N,70.25E\nB,45.5,99.9\n",
    ],
)
def test_sites_meet_by_name(sites):
    field = read(TWO, sites)
    assert_array_equal(field, read(TWO))
    assert_array_equal([field.lat, field.lon], [[44.125, -45.5], [70.25, -99.9]])


def test_positions_of_awkward_names_and_unknown_ones():
    lat = np.r_[np.nan, 1:8]
    places = pd.DataFrame({"lat": lat, "lon": -lat, "site": NAMES})[::-1]
    for blank in ("", "NA", "-999"):
        assert_array_equal(read(WIDE.to_csv(), places.to_csv(na_rep=blank)).lat, lat)


def test_numbered_sites_are_not_matched_to_row_numbers():
    field = read("year,1,2\n2000,5,6\n", ",wmo,lat,lon\n1,2,20,0\n2,1,10,0\n")
    assert_array_equal(field.lat, [10, 20])


def test_a_long_table_may_hold_the_positions():
    text = "STATION,NAME,LATITUDE,LONGITUDE,DATE,PRCP\n"
    text += "B,Bath,-45.5,-99.9,2000-01,1\nA,Alna,44.125,70.25,2000-01,2\n"
    xr.testing.assert_identical(read(text), read(text, PLACES))
    assert read(text).name == "PRCP"


@pytest.mark.parametrize(
    ("sites", "message"),
    [
        (PLACES.replace("A,", "a,"), r"lacks 1 of the table's 2 sites: 'A' \(is it 'a'\?\)"),
        (PLACES + "A,1,2\n", "line 5: 'A' repeats the site of line 4"),
        (PLACES.replace("lat,lon", "lon,lat"), "'-99.9' is not a latitude .* swapped"),
        (PLACES.replace("44.125", "44°07'30"), "Write decimal degrees"),
        (PLACES.replace("44.125", "44.125E"), "is not a latitude"),
        (PLACES.replace("44.125", "44,125"), "more entries than the header"),
        (PLACES.replace("lon", "lon (W)"), "both negative and west"),
        (PLACES.replace("lat,lon", "y,x"), "among them lat and lon"),
        ('name,note,lat,lon\nA,"two\nlines",1,2\nB,,3,4\n', "line 2: .* line break"),
        ("lat,lon\n1,2\n3,4\n", "no column of names"),
        ("id,name,lat,lon\nA,B,1,2\nB,A,3,4\n", "both 'id' and 'name'"),
    ],
)
def test_a_faulty_file_of_sites_is_refused(sites, message):
    with pytest.raises(eofx.InputError, match=f"sites.csv: .*{message}"):
        read(TWO, sites)


def test_a_name_that_a_spreadsheet_made_a_number_is_pointed_out():
    with pytest.raises(eofx.InputError, match=r"'007' \(is it '7'\?\)"):
        read(TWO.replace("A", "007"), PLACES.replace("A", "7"))


@pytest.mark.parametrize(
    ("text", "sites", "first"),
    [
        ("year,A,Mo\n2000,1,4\n2001,2,6\n2002,3,5\n", "A Mo", "2000"),
        ("year,Mo,A\n2000,4,1\n2001,16,2\n2002,5,3\n", "Mo A", "2000"),
        ("year,Mo,Day\n2000,4,1\n2001,,2\n2002,5,3\n", "Mo Day", "2000"),
        ("year,month,A,Day\n2000,1,1,4\n2000,2,2,9\n2000,3,3,5\n", "A Day", "2000-01-01"),
        ("year,month,Day\n2000,1,104\n2000,2,9\n2000,3,115\n", "Day", "2000-01-01"),
        ("year,month,Mo\n2000,1,4\n2000,2,9\n2000,3,5\n", "Mo", "2000-01-01"),
        ("date,Day,Mo\n2000-01-01,7,4\n2000-01-02,3,9\n2000-01-03,5,5\n", "Day Mo", "2000-01-01"),
        ("site,date,mm\nA,2000-01-01,7\nA,2000-01-02,3\nB,2000-01-01,5\n", "A B", "2000-01-01"),
        # In the others they are parts of the time.
        ("date,A,Day,Mo\n2000-01-15,7,15,1\n2000-02-15,3,15,2\n", "A", "2000-01-15"),
        ("date,A,Day\n2000-03-01,7,61\n2001-03-01,3,60\n", "A", "2000-03-01"),
        ("date,Day,A\n2000-03-05,1,7\n2000-03-07,3,9\n2000-03-08,4,2\n", "A", "2000-03-05"),
        ("year,Mo,A\n2000,7,1\n2001,7,2\n2002,7,3\n", "A", "2000-07-01"),
        ("year,A,Mo\n2000,1,4\n2000,2,5\n2000,3,6\n", "A", "2000-04-01"),
        ("year,Mo,Day,A\n2000,4,30,1\n2001,5,2,2\n2002,4,28,3\n", "A", "2000-04-30"),
    ],
)
def test_a_site_may_be_called_as_a_part_of_the_time(text, sites, first):
    table = read(text)
    assert table.site.values.tolist() == sites.split()
    assert str(table.time.values[0])[:10] == first


def test_a_column_that_may_be_months_or_a_site_is_refused():
    text = "year,Mo,A\n2000,4,1\n2001,6,2\n2002,5,3\n"
    with pytest.raises(eofx.InputError, match="months or values"):
        read(text)
    assert_array_equal(read(text.replace("Mo", "month")).time.dt.month, [4, 6, 5])
    assert_array_equal(read(text.replace("Mo", "Missouri")).sel(site="Missouri"), [4, 6, 5])
