"""Sort files into runs: pieces of one run together, and each scenario after its historical run."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from xforced.archive.pieces import DATE, EXPERIMENT, HISTORICAL, SCENARIO, Piece


@dataclass(frozen=True)
class Run:
    """The files of one record, in order of time, and a name that is unique in its archive."""

    name: str
    pieces: tuple[Piece, ...]

    @property
    def paths(self) -> list[Path]:
        return [piece.path for piece in self.pieces]

    def may_include(self, path: Path) -> bool:
        """Whether a file that could not be read is named like a piece of this run."""
        found = EXPERIMENT.search(path.name)
        experiments = {HISTORICAL, *(piece.experiment for piece in self.pieces)}
        return (found is None or found[0] in experiments) and any(
            piece.undated != piece.path or piece.experiment
            for piece in self.pieces
            if _outline(piece.path.name) == _outline(path.name)
            and (piece.simulation or _outline(str(piece.path)) == _outline(str(path)))
        )


def group_runs(pieces: Iterable[Piece]) -> list[Run]:
    """Group pieces by the simulation that their attributes name, or else by their paths less the dates."""
    pieces = sorted(pieces, key=lambda piece: (piece.first_step, piece.path))
    families: dict[object, dict[str, list[Piece]]] = defaultdict(lambda: defaultdict(list))
    for piece, family in zip(pieces, _families(pieces), strict=True):
        families[family][piece.experiment].append(piece)

    groups = []
    for experiments in families.values():
        scenarios = [name for name in experiments if SCENARIO.fullmatch(name)]
        history = experiments.pop(HISTORICAL, []) if scenarios else []
        groups += [(history if name in scenarios else []) + own for name, own in experiments.items()]
    runs = [Run(name, tuple(group)) for name, group in zip(_names(groups), groups, strict=True)]
    return sorted(runs, key=lambda run: run.name)


def _families(pieces: Sequence[Piece]) -> list[object]:
    """What each piece shares with the others of its simulation, whatever their experiment.

    Files that claim the same first step are copies or derivatives, and are told apart by the next clue.
    """
    clues = [(piece.simulation, EXPERIMENT.sub("", str(piece.undated))) for piece in pieces]
    claims = Counter(
        (clue, piece.experiment, piece.first_step)
        for piece, own in zip(pieces, clues, strict=True)
        for clue in own
    )
    useless = {None, *(clue for (clue, *_), count in claims.items() if count > 1)}
    return [
        next((clue for clue in own if clue not in useless), piece.path)
        for piece, own in zip(pieces, clues, strict=True)
    ]


def _names(groups: Sequence[Sequence[Piece]]) -> list[str]:
    """Each run's file name, less its dates if it has several, with as much of its path as sets it apart."""
    stems = [_stem(group) for group in groups]
    namesakes = defaultdict(list)
    for stem, group in zip(stems, groups, strict=True):
        namesakes[stem].append(group[-1].path.parent)
    names = []
    for stem, group in zip(stems, groups, strict=True):
        folder = group[-1].path.parent.relative_to(os.path.commonpath(namesakes[stem]))
        names.append("_".join([*folder.parts, stem]))
    repeats = Counter(name.casefold() for name in names)
    return [
        name if repeats[name.casefold()] == 1 else f"{name}_{number}" for number, name in enumerate(names, 1)
    ]


def _stem(group: Sequence[Piece]) -> str:
    first, last = group[0], group[-1]
    if first is last:
        return last.path.stem
    stem = Path(last.undated.name.strip("_-.") or "run").stem.strip("_-.")
    if first.experiment == last.experiment:
        return stem
    joined = f"{first.experiment}-{last.experiment}"
    return stem.replace(last.experiment, joined) if last.experiment in stem else f"{stem}_{joined}"


def _outline(name: str) -> str:
    return EXPERIMENT.sub("", DATE.sub("", name))
