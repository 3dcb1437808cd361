"""Build surrogates from data/train, and train the default model on them.

    XFORCED_DATA=... python -m recipes.default_model --start-from xforced-tas-1 --output xforced/data

To judge a change, add --hold-out: some model families are then left out, and their real ensembles score it.
"""

import argparse
import json
import os
from dataclasses import replace
from pathlib import Path

import torch
from torch import nn

from recipes.shipping import ship
from recipes.sources import HELD_OUT, TEST_FAMILIES, Sources
from recipes.surrogates.sampler import Surrogates
from xforced.networks import registry
from xforced.networks.model import Model, build_network
from xforced.networks.registry import DEFAULT
from xforced.train import Ensemble, fit
from xforced.train.presets import PRESETS

PATIENCE = 1000  # the rate's whole decay is wanted


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--output", type=Path, required=True, help="folder for the model and its hash")
    parser.add_argument("--hold-out", action="store_true", help=f"validate on {', '.join(HELD_OUT)}")
    parser.add_argument("--start-from", help="a model whose weights to go on from")
    parser.add_argument("--config", type=json.loads, default={}, help="the network's arguments, as JSON")
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--steps", type=int, default=3240)
    parser.add_argument("--minutes", type=float, help="train for this long instead of for --steps")
    parser.add_argument("--years-per-batch", type=int, default=9000)
    parser.add_argument("--learning-rate", type=float, default=3e-3)
    parser.add_argument("--directory", type=Path, help="a folder to save progress to, and to resume from")
    parser.add_argument("--seed", type=int, default=0)
    return parser.parse_args()


def initial_network(args: argparse.Namespace, sampler: Surrogates) -> nn.Module:
    if args.start_from:
        return grown(registry.load(args.start_from).network)
    network, pieces = (
        build_network("unet", {**PRESETS["unet"].config, **args.config}, args.seed),
        sampler.forced.pieces,
    )
    network.map_head.set_prior(torch.cat([pieces.pattern[None], pieces.volcanic, pieces.shared_maps]))
    return network


def grown(earlier: nn.Module) -> nn.Module:
    """Today's architecture with an earlier one's weights. Inputs and outputs that it lacked start at zero."""
    network = build_network("unet", earlier.config | {"guarded": True})
    weights = network.state_dict()
    for name, values in earlier.state_dict().items():
        weights[name].zero_()[tuple(map(slice, values.shape))] = values
    return network


def main() -> None:
    args = parse_arguments()
    sources = Sources(Path(os.environ["XFORCED_DATA"]) / "train", HELD_OUT if args.hold_out else ())
    surrogates = Surrogates(sources, args.device, args.years_per_batch, args.seed)
    name = DEFAULT + "-held-out" * args.hold_out
    start = Model(initial_network(args, surrogates), name, "surface_temperature", "K")
    model = fit(
        [Ensemble(path) for path in sources.ensemble_files()],
        [Ensemble(path) for path in sources.ensemble_files(held_out=True) + sources.complete_files()],
        args.minutes,
        steps=None if args.minutes else args.steps,
        sampler=surrogates.mixed_with,
        start_from=start,
        name=name,
        directory=args.directory,
        learning_rate=args.learning_rate,
        patience=PATIENCE,
        seed=args.seed,
        device=str(args.device),
    )
    provenance = model.provenance | {
        "trained_on": "surrogate ensembles built from CMIP5 and CMIP6 output by recipes/default_model.py",
        "started_from": args.start_from and registry.load(args.start_from).provenance | {"history": None},
        "held_out_families": [*TEST_FAMILIES, *sources.held_out],
        "years_per_batch": args.years_per_batch,
        "hardware": torch.cuda.get_device_name(args.device) if args.device.type == "cuda" else "CPU",
    }
    # The blend with the regression is for networks that have seen few models.
    ship(replace(model, provenance=provenance, regression_share=0.0), args.output)


if __name__ == "__main__":
    torch.set_flush_denormal(True)  # they slow a CPU by a sixth
    main()
