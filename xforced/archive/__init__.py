"""Work on many runs: files on disk, or mappings and trees of them in memory."""

from xforced.archive.files import decompose_files, decompose_runs
from xforced.archive.job import Outcome

__all__ = ["Outcome", "decompose_files", "decompose_runs"]
