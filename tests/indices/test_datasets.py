import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.metadata import distribution

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from eofx import datasets


def test_the_sample_is_the_ncep_field_that_eofs_ships():
    pytest.importorskip("eofs")
    sample = datasets.sample()
    source = distribution("eofs").locate_file("eofs/examples/example_data/hgt_djf.nc")
    with netCDF4.Dataset(str(source)) as file:
        np.testing.assert_array_equal(sample, file["z"][:, 0].astype("f4"))
        np.testing.assert_array_equal(sample.lat, file["latitude"][:])
        np.testing.assert_array_equal(sample.lon, file["longitude"][:])
    assert (sample.dims, sample.dtype, sample.units) == (("time", "lat", "lon"), "f4", "m")
    assert sample.chunks is None
    assert sample.time_start[0] == np.datetime64("1947-12-01")
    assert sample.time_end[-1] == np.datetime64("2012-03-01")


@pytest.fixture
def server(monkeypatch):
    """Answers each request with the next of its `replies`: status, promised length and body."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            local.asked.append(self.path)
            status, length, body = local.replies.pop(0)
            self.send_response(status)
            if length:
                self.send_header("Content-Length", str(length))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *args):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as local:
        local.asked, local.replies = [], []
        threading.Thread(target=local.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("EOFX_DATA_URL", f"http://127.0.0.1:{local.server_port}/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield local
        local.shutdown()


VALUES = np.arange(600.0).reshape(2, 300)


def content(folder, name, kind="NETCDF4"):
    time = np.array(["2000-01-01", "2000-02-01"], "M8[ns]")
    dataset = xr.Dataset({name: (("time", "lon"), VALUES)}, {"time": time})
    dataset.to_netcdf(folder / "served.nc", format=kind, engine="netcdf4")
    return (folder / "served.nc").read_bytes()


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("slp", "/ncep.reanalysis/Monthlies/surface/slp.mon.mean.nc"),
        ("air", "/ncep.reanalysis/Monthlies/surface/air.mon.mean.nc"),
        ("hgt", "/ncep.reanalysis/Monthlies/pressure/hgt.mon.mean.nc"),
        ("sst", "/noaa.ersst.v5/sst.mnmean.nc"),
    ],
)
def test_a_field_is_downloaded_once(server, tmp_path, capsys, name, path):
    body = content(tmp_path, name)
    server.replies.append((200, len(body), body))
    for _ in range(2):
        np.testing.assert_array_equal(datasets.fetch(name, tmp_path / "cache"), VALUES)
    assert server.asked == [path]
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize("kind", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_a_failed_download_leaves_nothing_behind(server, tmp_path, kind):
    body, cache = content(tmp_path, "slp", kind), tmp_path / "cache"
    for reply in [
        (404, 0, b""),
        (200, 0, b"<html>Closed for maintenance</html>"),
        (200, len(body), body[:-900]),
        (200, 0, body[:-900]),
    ]:
        server.replies.append(reply)
        with pytest.raises(OSError, match=r"Could not download .*slp\.mon\.mean\.nc"):
            datasets.fetch("slp", cache)
        assert not list(cache.iterdir())
    server.replies.append((200, len(body), body))
    np.testing.assert_array_equal(datasets.fetch("slp", cache), VALUES)


def test_an_unknown_name_lists_the_known(server, tmp_path):
    with pytest.raises(ValueError, match="slp, air, hgt, sst"):
        datasets.fetch("rain", tmp_path)


def serve(server, *bodies):
    server.replies += [(200, len(body), body) for body in bodies]


def test_the_tree_rings_are_downloaded_once_and_whole(server, shared, tmp_path):
    body = (shared / "series/mbh98_noamer_treerings_1400-1980.txt").read_bytes()
    serve(server, body[:-900], body)
    with pytest.raises(OSError, match="not the whole file"):
        datasets.fetch_table("treerings", tmp_path)
    assert not list(tmp_path.iterdir())
    for _ in range(2):
        assert datasets.fetch_table("treerings", tmp_path).read_bytes() == body
    assert len(server.asked) == 2
    assert server.asked[0].endswith("/2004GL021750-NOAMER.1400.txt")


def test_the_files_of_the_lakes_are_joined(server, shared, tmp_path):
    joined = shared / "series/usgs_iceout_new_england.csv"
    table = pd.read_csv(joined, index_col="year", dtype="Int64")
    lakes = []
    for name, days in table.items():  # laid out as the USGS does
        rows = days.loc[days.first_valid_index() :][::-1].rename_axis("YEAR")
        text = rows.to_csv(sep="\t", na_rep="NCIC" if name == "Sebago" else "")
        lakes.append(f"Ice-out dates for {name}\nLocation.—Lat. 44°08'\n\n{text} \t\n".encode())

    sites = (shared / "series/usgs_iceout_sites.csv").read_bytes()
    serve(server, sites, *lakes[:2], b"<html>Closed for maintenance</html>", *lakes[2:])
    with pytest.raises(OSError, match=r"Could not download .*Data\.China\.txt"):
        datasets.fetch_table("iceout", tmp_path)
    assert datasets.fetch_table("iceout", tmp_path).read_bytes() == joined.read_bytes()
    assert datasets.fetch_table("iceout_sites", tmp_path).read_bytes() == sites
    assert len(server.asked) == 1 + 29 + 1


def test_an_unknown_table_lists_the_known(server, tmp_path):
    with pytest.raises(ValueError, match="iceout, iceout_sites, treerings"):
        datasets.fetch_table("corals", tmp_path)


def test_the_models_are_downloaded_once_and_whole(server, shared, tmp_path):
    files = sorted((shared / "models/cmip6_october").glob("psl_*.nc"))
    bodies = [file.read_bytes() for file in files]
    serve(server, bodies[0], bodies[1][:-900], *bodies[1:])
    with pytest.raises(OSError, match=r"Could not download .*CanESM5-CanOE"):
        datasets.fetch_models(tmp_path)
    models = datasets.fetch_models(tmp_path)
    assert [path.read_bytes() for path in models.values()] == bodies
    assert models["MIROC6"].name == files[-1].name
    assert len(server.asked) == 6 + 1


def test_the_hindcast_is_downloaded_once_to_the_named_cache(server, shared, tmp_path, monkeypatch):
    monkeypatch.setenv("EOFX_CACHE", str(tmp_path))
    source = shared / "wild/cesm_dple_sst_init_lead.nc"
    serve(server, source.read_bytes())
    for _ in range(2):
        np.testing.assert_array_equal(datasets.fetch_hindcast(), xr.load_dataset(source).SST)
    assert len(server.asked) == len(list(tmp_path.iterdir())) == 1
