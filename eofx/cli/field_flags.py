"""The flags that say how to read a field, from NetCDF files or from a table of sites."""

from dataclasses import dataclass
from typing import Any

from eofx.cli import arguments as arg
from eofx.cli import inputs, tables


@dataclass(frozen=True)
class FieldFlags:
    var: arg.Var = None
    sel: arg.Sel = None
    years: arg.Years = None
    means_of: arg.MeansOf = None
    fill_value: arg.FillValue = None
    max_memory: arg.MaxMemory = None
    sites: arg.Sites = None
    site: arg.Site = None
    site_column: arg.SiteColumn = None
    missing: arg.Missing = None
    dayfirst: arg.Dayfirst = None
    decimal: arg.Decimal = None
    calendar: arg.Calendar = None
    encoding: arg.Encoding = None

    def reading(self, column: str | None = None, season: str | None = None) -> dict[str, Any]:
        """The arguments of `read_index`."""
        text = (self.missing, self.dayfirst, self.decimal, self.calendar, self.encoding)
        return inputs.index_options(column, season, *text)

    def field(self, files: list[str], years: tuple[int, int] | None = None) -> "inputs.Field":
        """With all its years, unless they are given: an analysis may need the others too."""
        table = tables.Options(self.sites, self.site, self.site_column, self.reading())
        return inputs.field(files, self.var, self.sel, years, self.means_of, table)
