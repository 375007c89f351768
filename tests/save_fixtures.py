"""Save one model of each kind in the current format: `python -m tests.save_fixtures`.

Never run it for a version that has been released: those files do not change.
"""

from pathlib import Path

import polars as pl

from concilia.model.storage import FORMAT_VERSION
from tests import fits

if __name__ == "__main__":
    folder = Path(__file__).parent / "saved" / f"version-{FORMAT_VERSION}"
    folder.mkdir(exist_ok=True)
    rows = pl.DataFrame(fits.columns(20, seed=1)).select(*fits.MODELS, "logit", *fits.GROUPS)
    for name in fits.FITS:
        model = fits.fit(name, pl.DataFrame(fits.columns()))
        model.save(folder / f"{name}.json")
        outputs = model.predict(rows).reshape(len(rows), -1).T
        rows = rows.with_columns(**{f"{name}:{j}": values for j, values in enumerate(outputs)})
    rows.write_csv(folder / "rows.csv")
