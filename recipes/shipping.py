"""Save a model beside others, and list their hashes as the package's registry does."""

from pathlib import Path

from xforced.networks import registry
from xforced.networks.model import Model


def ship(model: Model, folder: Path) -> None:
    model.save(folder / (model.name + registry.SUFFIX))
    models = sorted(folder.glob(f"*{registry.SUFFIX}"))
    listing = "".join(f"{path.name} {registry.resolve(path).sha256}\n" for path in models)
    (folder / "registry.txt").write_text(listing)
