"""1,000 bootstrap samples of ten modes of the winter sea-level pressure, 1958-1999."""

from fields import SLP
from harness import Case

import eofx


def winters(_folder):
    return eofx.open(SLP).sel(time=slice("1958", "1999")).load()


def with_eofx(slp):
    return eofx.fit(slp, 10, months="DJFM").bootstrap(slp, n_draws=1000)


def with_xeofs(slp):
    import peers
    import xeofs

    model = peers.with_xeofs(
        slp.sel(time=slp.time.dt.month.isin([12, 1, 2, 3])).reset_coords(drop=True)
    )
    return xeofs.validation.EOFBootstrapper(1000, seed=0).fit(model)


def cases():
    contenders = {"eofx": with_eofx, "xeofs": with_xeofs}
    return (
        [Case("1,000 bootstrap samples of winter SLP", winters, contenders)] if SLP.exists() else []
    )
