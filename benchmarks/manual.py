"""Run the code of the manual's worked pages on real files, and redraw their figures."""

import contextlib
import os
import re
import shutil
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parents[1] / "docs"
PAGES = ("counterfactual", "observations", "precipitation", "regions", "seasons", "small-ensembles")
FILES = {
    "gistemp.nc": "observations/gistemp_v3_annual_2deg_1951-2018.nc",
    "gpcp.nc": "observations/gpcp_land_annual_1979-2012.nc",
    "ersst.nc": "observations/monthly_ersst_v3b_2deg_1960-2016.nc",
    "germany.nc": "daily/germany_1901-2023.nc",
    "global_mean.nc": "daily/global_mean_1901-2023.nc",
    "cesm1.nc": "test/CESM1_historical.nc",
}


def run_page(page: str, data: Path, folder: Path) -> list[Path]:
    """Run a page's Python in `folder`, where the files have the names that it uses. Returns its figures."""
    for name, source in FILES.items():
        (folder / name).symlink_to(data.resolve() / source)
    text = (DOCS / f"{page}.md").read_text(encoding="utf-8")
    with contextlib.chdir(folder), plt.rc_context({"savefig.dpi": 80}):
        exec("\n".join(re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)), {})
    plt.close("all")
    return sorted(folder.glob("*.png"))


if __name__ == "__main__":
    for page in PAGES:
        with tempfile.TemporaryDirectory() as scratch:
            for figure in run_page(page, Path(os.environ["XFORCED_DATA"]), Path(scratch)):
                shutil.copy(figure, DOCS)
