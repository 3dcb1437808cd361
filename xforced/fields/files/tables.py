"""Read and write text tables, as people and spreadsheets save them."""

import csv
import io
import os
import re
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd

from xforced.errors import InputError

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".dat")
MAX_TABLE_BYTES = 100_000_000  # arbitrary: a table takes some twenty times its size in memory
TIME_NAMES = {
    "date": r"date|time|date_?time|time_?stamp|valid_time|(mess_)?datum|fecha",
    "year": r"years?|yr|yyyy|jahr|ann[ée]e|año",
    "month": r"month|mon|mo|mm|monat|mois|mes",
    "day": r"day|dy|dd|tag|jour|día",
    "hour": r"hour|hr|hh",
}

_SPACES = r"\s+"
_SEPARATORS = ("\t", ";", ",", "|")  # semicolons before commas, which may then be decimal marks
_LAYOUT_LINES = 1000  # arbitrary: enough for the rows to outnumber any title
_GAP = re.compile(r"|n/?a|#n/a|<na>|-?nan|null|none|missing|m|\*+|-+|\.|\?", re.IGNORECASE)
_SUMMARY = re.compile(r"(grand |sub)?(totals?|sum|mean|average|avg|median|min|max|std):?", re.IGNORECASE)
_NOTE = re.compile(rf"#([#\s].*)?|{_SUMMARY.pattern}", re.IGNORECASE)
_DATE = re.compile(r"\d+[-/.]\d+([-/.]\d.*)?")
_THOUSANDS = {".": ",", ",": "."}
_NUMBER = {
    mark: re.compile(
        rf"[-+]?((([1-9]\d{{0,2}}([ '{group}]\d{{3}})+|\d+)([{mark}]\d*)?|[{mark}]\d+)"
        r"([ed][-+]?\d+)?|inf(inity)?)",
        re.IGNORECASE,
    )
    for mark, group in _THOUSANDS.items()
}
_FORMULA = r"^(?=[=+\-@\t\r])"


def is_table(path: str | os.PathLike[str]) -> bool:
    """Whether a file is named as a text table."""
    return Path(path).suffix.lower() in TABLE_SUFFIXES


def read_table(path: str | os.PathLike[str]) -> pd.DataFrame:
    """Read a table with one row of names, whatever its separator, decimal mark, title and footer.

    Returns:
        The rows, indexed by their line in the file. A column holds floats or text, with NaN in its gaps.
        `attrs["units"]` maps names to what a row below them gives. `attrs["blank"]` lists the rows that are
        bare separators, and `attrs["left_out"]` the lines of totals, notes and repeated names.

    Raises:
        InputError: Naming the line, if a cell or a row could be read in two ways or in none.
    """
    path = Path(path)
    try:
        cells, separator = _cells(path)
        names, units, body = _split_header(cells)
        body, left_out = _without_notes(body, names)
        if separator == _SPACES:
            _require_full_rows(body)
            units = units if sum(map(bool, units)) == sum(map(bool, names)) else []  # or whose are they?
        table = _typed(_named(body, names))
    except InputError as error:
        raise InputError(f"{path.name} cannot be read as a table. {error}") from None
    table.attrs = {
        "units": {name: unit for name, unit in zip(names, units, strict=False) if unit.strip("-")},
        "blank": body.index[(body.to_numpy() == "").all(axis=1)].tolist(),
        "left_out": left_out,
    }
    return table


def write_table(table: pd.DataFrame, path: Path, separator: str = ",") -> None:
    """Write CSV in which no text is taken for a formula by a spreadsheet."""
    safe = table.rename(columns=lambda name: re.sub(_FORMULA, "'", str(name)))
    for name in safe.select_dtypes(["str", "object"]):
        safe[name] = safe[name].astype("str").str.replace(re.compile(_FORMULA), "'", regex=True)
    safe.to_csv(path, sep=separator, index=False)


def _cells(path: Path) -> tuple[pd.DataFrame, str]:
    """The text of every cell of every line that has any, and the separator."""
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise InputError(f"It is over {MAX_TABLE_BYTES // 10**6} MB. Convert it to NetCDF.")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError('It is not UTF-8 text. Save it as "CSV UTF-8".') from None
    # NFKC makes plain spaces and digits of the typographic ones.
    lines = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-").split("\n")
    filled = {number: line for number, line in enumerate(lines, 1) if line.strip()}
    if not filled:
        raise InputError("It is empty.")
    sample = [re.sub(r'"[^"]*"', "", line) for line in list(filled.values())[-_LAYOUT_LINES:]]
    sample = [line for line in sample if not line.startswith("#")]
    usual = (mark for mark in _SEPARATORS if 2 * sum(mark in line for line in sample) > len(sample))
    separator = next(usual, _SPACES)
    # A title may hold a lone quotation mark, which would swallow the lines below it.
    rows = [line.replace('"', "") if line.count('"') % 2 else line for line in filled.values()]
    width = max(len(row.split()) if separator == _SPACES else row.count(separator) + 1 for row in rows)
    try:
        cells = pd.read_csv(
            io.StringIO("\n".join(rows)),
            sep=separator,
            names=range(width),
            dtype=object,
            na_filter=False,
            skipinitialspace=True,
            skip_blank_lines=False,
        )
    except ValueError, csv.Error:
        raise InputError("Its quotation marks do not pair up within each line. Save it as CSV.") from None
    codes, distinct = pd.factorize(cells.to_numpy().ravel())
    stripped = np.array([cell.strip() for cell in distinct], object)[codes].reshape(cells.shape)
    return pd.DataFrame(stripped, list(filled), dtype=object, copy=False), separator


def _is_value(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in (*_NUMBER.values(), _DATE))


def _is_word(cell: str) -> bool:
    return not (_is_value(cell) or _GAP.fullmatch(cell))


def _split_header(cells: pd.DataFrame) -> tuple[list[str], list[str], pd.DataFrame]:
    """The names, the units and the rows. The names are the fullest line above the first row of values."""
    top = cells.iloc[:_LAYOUT_LINES]
    values, words = top.map(_is_value).to_numpy(), top.map(_is_word).to_numpy()
    if not values.any():
        raise InputError("It has no rows of numbers.")
    typical = values.any(axis=1)
    numeric = 2 * values[typical].sum(axis=0) >= typical.sum()
    starts = values[:, numeric].any(axis=1) & ~words[:, numeric].any(axis=1)
    start = int(starts.argmax()) if starts.any() else int(typical.argmax())
    if start == 0:
        raise InputError("Its first row holds values. Add a row of names above it, such as year,tas.")
    width = np.flatnonzero((top.iloc[start:][typical[start:]] != "").any()).max() + 1
    rows = [list(row) for row in top.iloc[:start].to_numpy()]
    is_comment = [row[0].startswith("#") for row in rows]
    for row in rows:  # numpy writes the names as a comment
        row[:] = [*row[1:], ""] if row[0] == "#" else [row[0].lstrip("# "), *row[1:]]

    def likeness(index: int) -> tuple[int, ...]:
        row = rows[index]
        dated = any(re.fullmatch("|".join(TIME_NAMES.values()), cell, re.IGNORECASE) for cell in row)
        named = sum(map(bool, row[1:width]))  # the first column may have no name
        return dated, named, not any(row[width:]), not is_comment[index], int(words[index, :width].sum())

    header = max(range(start), key=likeness)
    below = rows[header + 1] if header + 1 < start and not values[header + 1].any() else []
    # Metres and "no unit" look like marks of a gap.
    has_units = any(cell in ("m", "-") or _is_word(cell) for cell in below[1:])
    return rows[header], below if has_units else [], cells.iloc[header + 1 + has_units :]


def _without_notes(body: pd.DataFrame, names: list[str]) -> tuple[pd.DataFrame, list[int]]:
    """Drop totals, comments, repeated names, and the text below the last row."""
    rows = body.to_numpy()
    notes = body[0].isin([cell for cell in body[0].unique() if _NOTE.fullmatch(cell)])
    notes |= (rows == np.array(names, object)).all(axis=1)
    is_label = np.array([*map(_is_word, rows[notes.to_numpy().argmin()])])
    for index in reversed(range(len(rows))):
        row = rows[index]
        if notes.iloc[index] or not any(row):
            continue
        # Where rows have labels, a lone word is a row that has lost its values.
        is_text = not is_label[0] and _is_word(row[0]) and not any(map(_is_value, row))
        is_total = any(map(_SUMMARY.fullmatch, row[~is_label]))
        if not (is_text or is_total):
            break
        notes.iloc[index] = True
    return body[~notes], body.index[notes].tolist()


def _require_full_rows(body: pd.DataFrame) -> None:
    """Spaces cannot show which cell of a short row is empty, except in a last year that is not over."""
    counts = (body != "").sum(axis=1)
    if len(short := counts.index[:-1][counts.iloc[:-1] < counts.max()]):
        raise InputError(
            f"Line {short[0]} has fewer cells than others. Write NaN in its gaps, or use commas."
        )


def _named(body: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """Only the first column, which pandas and R write row labels in, may hold values and have no name."""
    names = [names[0] or "Unnamed: 0", *names[1:]]
    for column, name in enumerate(names):
        if not name and len(filled := body[column][body[column] != ""]):
            raise InputError(
                f"{filled.iloc[0]!r} on line {filled.index[0]} is in a column with no name. Name every "
                "column and, where commas separate them, write decimals with a point."
            )
        if name and name in names[:column]:
            raise InputError(f"Two columns are called {name!r}. Rename one.")
    return body.set_axis(names, axis=1).drop(columns="", errors="ignore")


def _typed(body: pd.DataFrame) -> pd.DataFrame:
    """Make floats of the columns that are mostly numbers. Each distinct cell is parsed once."""
    codes, distinct = pd.factorize(body.to_numpy().ravel())
    codes = codes.reshape(body.shape)
    fits = {".": _matches(_NUMBER["."], distinct), ",": np.zeros(len(distinct), bool)}
    gaps = ~fits["."]
    gaps[gaps] = _matches(_GAP, distinct[gaps])
    mark = "."
    if any("," in cell for cell in distinct):
        fits[","] = _matches(_NUMBER[","], distinct)
        mark = _decimal_mark(distinct, fits)
    plain = str.maketrans({mark: ".", _THOUSANDS[mark]: None, " ": None, "'": None, "d": "e", "D": "e"})
    numbers = np.full(len(distinct), np.nan)
    numbers[fits[mark]] = [float(cell.translate(plain)) for cell in distinct[fits[mark]]]

    columns = {}
    for name, own in zip(body.columns, codes.T, strict=True):
        bad = ~(fits[mark] | gaps)[own]
        if bad.sum() > (fits["."] | fits[","])[own].sum():
            columns[name] = body[name].astype("str").mask(gaps[own])
        elif bad.any():
            raise InputError(
                f"{name!r} is {distinct[own[bad.argmax()]]!r} on line {body.index[bad.argmax()]}. "
                f"Make it a plain number, such as -12{mark}5, or leave it empty."
            )
        else:
            columns[name] = pd.Series(numbers[own], body.index)
    return pd.DataFrame(columns).rename_axis("line")


def _matches(pattern: re.Pattern[str], cells: np.ndarray) -> np.ndarray:
    return np.array([pattern.fullmatch(cell) is not None for cell in cells], bool)


def _decimal_mark(cells: np.ndarray, fits: dict[str, np.ndarray]) -> str:
    """The mark under which more cells are numbers."""
    if (lead := fits[","].sum() - fits["."].sum()) != 0:
        return "," if lead > 0 else "."
    if unclear := [cell for cell in cells[fits[","]] if "," in cell]:
        raise InputError(
            f"The comma in {unclear[0]!r} could mark decimals or thousands. "
            "Save it with decimal points and no mark between thousands."
        )
    return "."
