"""One fit for each label of a dimension, with the modes matched in sign and order."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self, Unpack

import numpy as np
import pandas as pd
import xarray as xr

from eofx.blocks.workspace import Size, counted, gathering, workspace
from eofx.coords.decode import Field
from eofx.coords.labels import arrays_of
from eofx.errors import InputError, argument, concerning
from eofx.plot.options import StyleOptions, takes_style
from eofx.results import protocol, stacking, summary
from eofx.results.modes import Modes, decomposition_of, rearranged
from eofx.results.protocol import Groups, Restore, Summary
from eofx.results.signs import match
from eofx.stats.maps import PER_MAP

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DIFFERING = ("variance_fraction", *PER_MAP)
_MODES_IN_SUMMARY = 8


def _for_each(name: str, member: Any) -> Any:
    """A property or method of `Modes` as one that asks every label, with its signature and text."""

    def values(self: ModesByLabel) -> Any:
        return self._joined([getattr(modes, name) for modes in self.members])

    def call(self: ModesByLabel, *arguments: Any, **options: Any) -> Any:
        results = []
        each = zip(self.labels, self.members, strict=True)
        for label, modes in counted(str(self.dim), each, len(self.labels)):
            own = [self._at(label, given) for given in arguments]
            own_options = {key: self._at(label, given) for key, given in options.items()}
            with gathering(len(self.labels)):
                results.append(getattr(modes, name)(*own, **own_options))
        return self._joined(results)

    if isinstance(member, property):
        return property(values, doc=member.__doc__)
    return functools.wraps(member)(call)


@dataclass(frozen=True, eq=False, repr=False)
class ModesByLabel:
    """The result of a fit with `by=`: every member of its `Modes`, with one more dimension.

    An argument that has that dimension too is split by label.

    Attributes:
        dim: The dimension.
        labels: Its labels.
        members: The modes of each.

    Examples:
        >>> import eofx, xarray as xr
        >>> heights = eofx.datasets.sample()
        >>> runs = xr.concat([heights, 2 * heights], "member").assign_coords(member=["a", "b"])
        >>> runs.eof.fit(2, by="member").pcs.dims
        ('member', 'time', 'mode')
    """

    dim: Hashable
    labels: np.ndarray
    members: tuple[Modes, ...]

    _kind: ClassVar[str] = "by label"

    __repr__ = protocol.as_text
    _repr_html_ = protocol.as_html
    save = protocol.save

    @property
    def n_modes(self) -> int:
        """How many modes each label has."""
        return self.members[0].n_modes

    @property
    def method(self) -> str:
        """The name of the method."""
        return self.members[0].method

    def sel(self, label: Any) -> Modes:
        """The modes of one label.

        Args:
            label: One of `labels`.

        Returns:
            Its modes, with the signs and the order that they have here.

        Examples:
            >>> import eofx
            >>> runs = eofx.datasets.sample().expand_dims(member=["a", "b"])
            >>> runs.eof.fit(2, by="member").sel("b").pcs.dims
            ('time', 'mode')
        """
        if label not in self.labels:
            raise InputError(
                f"There is no {self.dim} {label!r}. The labels are {self.labels.tolist()}."
            )
        return self.members[int(np.flatnonzero(self.labels == label)[0])]

    @takes_style
    def plot(
        self,
        modes: int | Sequence[int] | None = None,
        *,
        title: str | None = None,
        **style: Unpack[StyleOptions],
    ) -> Figure:
        """The patterns of every label on one page.

        Args:
            modes: A mode number or several. By default the first.
            title: For the figure. By default the name of the index, if the modes are one.
            **style: As in `eofx.plot.field`.

        Returns:
            The figure. For one label's PCs and spectrum too, use `.sel(label).plot()`.

        Examples:
            >>> import eofx
            >>> runs = eofx.datasets.sample().expand_dims(member=["a", "b"])
            >>> figure = runs.eof.fit(2, by="member").plot()
        """
        from eofx.plot.results import each_label

        if title is None:
            title = self.members[0].details.get("index", "").upper() or None
        return each_label(self.patterns, modes, title=title, **style)

    def to_dataset(self) -> xr.Dataset:
        """Everything that `save` writes.

        Returns:
            The variables of `Modes.to_dataset`, each with one more dimension.

        Examples:
            >>> import eofx
            >>> runs = eofx.datasets.sample().expand_dims(member=["a", "b"])
            >>> runs.eof.fit(2, by="member").to_dataset().eigenvalues.dims
            ('member', 'mode')
        """
        each = [modes.to_dataset() for modes in self.members]
        return protocol.described(stacking.stacked(each, self.dim, self.labels), self._summary())

    def __getattr__(self, name: str) -> Any:
        """What only the members' own class has, such as `north` or `outliers`."""
        if name.startswith("_"):
            raise AttributeError(name)
        member = inspect.getattr_static(type(self.members[0]), name, None)
        if member is None:
            return getattr(self.members[0], name)  # which says where to find it
        return _for_each(name, member).__get__(self)

    def __dir__(self) -> list[str]:
        own = [name for name in dir(self.members[0]) if not name.startswith("_")]
        return sorted({*object.__dir__(self), *own})

    def _summary(self) -> Summary:
        each = [modes._summary() for modes in self.members]
        facts = dict(each[0].facts)
        for name, value in facts.items():
            if any(other.facts.get(name) != value for other in each):
                facts[name] = f"{value} (first {self.dim})"
        percent = 100 * np.array([decomposition_of(modes).fractions for modes in self.members])
        table = {str(self.dim): [str(label) for label in self.labels]}
        for number, column in enumerate(percent.T[:_MODES_IN_SUMMARY], start=1):
            table[f"mode {number} %"] = summary.formatted(column, ".2f")
        return Summary(f"{each[0].title}, for each {self.dim}", facts, pd.DataFrame(table))

    def _to_groups(self) -> Groups:
        return {"/": self.to_dataset()}

    @classmethod
    def _from_groups(cls, groups: Groups, restore: Restore) -> Self:
        root = groups["/"]
        dim = root.attrs[stacking.BY]
        members = tuple(restore(part) for part in stacking.unstacked(root))
        return cls(dim, root[dim].values, members)

    def _at(self, label: Any, given: Any) -> Any:
        """An argument as it holds for one label."""
        if isinstance(given, ModesByLabel):
            return given.sel(label)
        if not isinstance(given, xr.DataArray | xr.Dataset) or self.dim not in given.dims:
            return given
        if label not in given[self.dim].values:
            raise InputError(
                f"The field lacks {self.dim} {label}. Give all of {self.labels.tolist()}, or use "
                "the modes of one label: .sel(label)."
            )
        return given.sel({self.dim: label})

    def _joined(self, results: list[Any]) -> Any:
        """Arrays and numbers along the dimension; modes as a new set; anything else by label."""
        first = results[0]
        if first is None:
            return None
        if isinstance(first, Modes):
            was_rotated = decomposition_of(self.members[0]).is_rotated
            if decomposition_of(first).is_rotated and not was_rotated:
                # Rotation has sorted each label's modes anew.
                return matched(self.dim, self.labels, results)
            return ModesByLabel(self.dim, self.labels, tuple(results))
        if isinstance(first, float):
            return xr.DataArray(results, {self.dim: self.labels}, [self.dim])
        if not isinstance(first, xr.DataArray | xr.Dataset):
            return dict(zip(self.labels.tolist(), results, strict=True))
        differing = [name for name in _DIFFERING if name in first.coords]
        joined = xr.concat(results, self.dim, coords=differing, compat="override", join="outer")
        return joined.assign_coords({self.dim: self.labels})


for _name, _member in vars(Modes).items():
    if not _name.startswith("_") and _name not in vars(ModesByLabel):
        setattr(ModesByLabel, _name, _for_each(_name, _member))


def fit_each(
    field: Field, by: Hashable, fit: Callable[[Field], Modes], max_memory: Size = None
) -> ModesByLabel:
    """Fit each label of the dimension `by` on its own."""
    if not isinstance(by, Hashable) or by not in field.dims:
        raise InputError(
            argument("by", by), f" must name one of the dimensions {list(field.dims)}."
        )
    index = field.get_index(by)
    if not index.is_unique or index.nlevels > 1:
        raise InputError(
            f"The labels of {by!r} repeat or are stacked. Give each a name or number of its own, "
            f"after .reset_index({by!r}, drop=True)."
        )
    labels = field[by].values
    members = []
    parts = counted(str(by), _parts(field, by, max_memory), len(labels))
    for label, part in zip(labels, parts, strict=True):
        with concerning(f"For {by} {label}"), gathering(len(labels)):
            members.append(fit(part))
    return matched(by, labels, members)


def matched(dim: Hashable, labels: np.ndarray, members: list[Modes]) -> ModesByLabel:
    """Follow the lowest label's patterns, and order the modes by their mean share of variance."""
    count = min(modes.n_modes for modes in members)
    lowest = members[int(np.argsort(labels)[0])]
    reference = decomposition_of(lowest).rearranged(np.arange(count))
    aligned = []
    for modes in members:
        order, signs, _ = match(reference, decomposition_of(modes))
        aligned.append(rearranged(modes, order, signs))
    shares = sum(decomposition_of(modes).fractions for modes in aligned)
    order = np.argsort(-shares, kind="stable")
    return ModesByLabel(dim, labels, tuple(rearranged(modes, order) for modes in aligned))


def _parts(field: Field, by: Hashable, max_memory: Size) -> Iterator[Field]:
    """Each label's data; a dask chunk that holds several labels is computed once if it fits."""
    chunkings = filter(None, (array.variable.chunksizes.get(by) for array in arrays_of(field)))
    first = 0
    for size in min(chunkings, key=len, default=(1,) * field.sizes[by]):
        group = field.isel({by: slice(first, first + size)})
        with workspace(max_memory) as work:
            worth_holding = size > 1 and work.fits(2 * group.nbytes)
        if worth_holding:
            group = group.compute()
        yield from (group.isel({by: index}) for index in range(size))
        first += size
