"""Work on many runs: files on disk, or mappings and trees of them in memory."""

from xforced.archive.files import counterfactual_files, decompose_files, decompose_runs
from xforced.archive.job import Outcome

__all__ = ["Outcome", "counterfactual_files", "decompose_files", "decompose_runs"]
