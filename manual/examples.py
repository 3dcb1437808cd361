"""Run the manual's worked examples on real files, and redraw their figures.

XFORCED_DATA=... python -m manual.examples [PAGE ...]
"""

import contextlib
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parents[1] / "docs"
PAGES = ("observations", "warming-levels", "counterfactual", "variables", "seasons", "ensembles")
FILES = {
    "gistemp.nc": "observations/gistemp_v3_annual_2deg_1951-2018.nc",
    "hadcrut.nc": "observations/hadcrut4_graphem_annual_5deg_1850-2014.nc",
    "berkeley.nc": "observations/berkeley_annual_1979-2022.nc",
    "gpcp.nc": "observations/gpcp_land_annual_1979-2012.nc",
    "ersst.nc": "observations/monthly_ersst_v3b_2deg_1960-2016.nc",
    "germany.nc": "daily/germany_1901-2023.nc",
    "global_mean.nc": "daily/global_mean_1901-2023.nc",
    "cesm1.nc": "test/CESM1_historical.nc",
    "ipsl.nc": "test/IPSL-CM6A-LR_historical_ssp585.nc",
    "ipsl_txx.nc": "test/IPSL-CM6A-LR_historical_ssp585_txx.nc",
}


def run_page(page: str, folder: Path, data: Path | None = None) -> list[Path]:
    """Run a page's Python in `folder`, where the files have the names that it uses. Returns its figures."""
    if data is not None:
        for name, source in FILES.items():
            (folder / name).symlink_to(data.resolve() / source)
    text = (DOCS / f"{page}.md").read_text(encoding="utf-8")
    with contextlib.chdir(folder), plt.rc_context({"savefig.dpi": 80}):
        exec("\n".join(re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)), {})
    plt.close("all")
    return sorted(folder.glob("*.png"))


if __name__ == "__main__":
    for page in sys.argv[1:] or PAGES:
        with tempfile.TemporaryDirectory() as scratch:
            for figure in run_page(page, Path(scratch), Path(os.environ["XFORCED_DATA"])):
                shutil.copy(figure, DOCS)
