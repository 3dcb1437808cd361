"""Write measured tables into the marked blocks of the docs."""

import re
from collections.abc import Mapping
from pathlib import Path

import pandas as pd


def markdown(frame: pd.DataFrame, corner: str) -> str:
    rows = [[corner, *frame.columns], ["---"] * (1 + frame.shape[1]), *frame.fillna("-").itertuples()]
    return (
        "\n".join("| " + " | ".join(map(str, row)) + " |" for row in rows)
        .replace("-inf", "-∞")
        .replace("inf ", "∞ ")
    )


def replace_block(page: str, name: str, text: str) -> str:
    pattern = re.compile(rf"(<!-- {name} -->\n).*?(<!-- /{name} -->)", re.DOTALL)
    if not pattern.search(page):
        raise ValueError(f"The page has no <!-- {name} --> block.")
    return pattern.sub(lambda found: f"{found[1]}\n{text}\n\n{found[2]}", page)


def update_page(path: Path, blocks: Mapping[str, str]) -> None:
    page = path.read_text(encoding="utf-8")
    for name, text in blocks.items():
        page = replace_block(page, name, text)
    path.write_text(page, encoding="utf-8")
