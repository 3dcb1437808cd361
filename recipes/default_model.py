"""Build surrogates from data/train, and train the default model on them.

    XFORCED_DATA=... python -m recipes.default_model --start-from xforced-tas-1 --output xforced/data

To judge a change, add --hold-out: some model families are then left out, and their real ensembles score it.
"""

import argparse
import json
import os
from pathlib import Path

import torch
from torch import nn

from recipes.shipping import ship
from recipes.sources import HELD_OUT, TEST_FAMILIES, Sources
from recipes.surrogates.sampler import Surrogates
from recipes.validation import validation_errors
from xforced.networks import registry
from xforced.networks.basis_unet.layers import DEGREES
from xforced.networks.model import Model, build_network
from xforced.networks.registry import DEFAULT
from xforced.results import CALIBRATED
from xforced.train.loop import Settings, train
from xforced.train.presets import PRESETS


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--output", type=Path, required=True, help="folder for the model and its hash")
    parser.add_argument("--hold-out", action="store_true", help=f"validate on {', '.join(HELD_OUT)}")
    parser.add_argument("--start-from", help="a model whose weights to go on from")
    parser.add_argument("--architecture", choices=["unet", "paper"], default="unet")
    parser.add_argument("--config", type=json.loads, default={}, help="the network's arguments, as JSON")
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--steps", type=int, default=3240)
    parser.add_argument("--minutes", type=float, help="train for this long instead of for --steps")
    parser.add_argument("--years-per-batch", type=int, default=9000)
    parser.add_argument("--learning-rate", type=float, default=3e-3)
    parser.add_argument("--checkpoint", type=Path, help="a file to save progress to, and to resume from")
    parser.add_argument("--seed", type=int, default=0)
    return parser.parse_args()


def initial_network(args: argparse.Namespace, sampler: Surrogates) -> nn.Module:
    if args.architecture == "paper":
        network = build_network("paper", {"degrees": DEGREES, "pad_time": True}, args.seed)
        return network.to(memory_format=torch.channels_last_3d)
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


def data_id(args: argparse.Namespace, sources: Sources) -> str:
    """All that decides which records a run has seen, so that it never resumes from another's checkpoint."""
    start = args.start_from and registry.resolve(args.start_from).sha256
    return json.dumps([sources.held_out, args.years_per_batch, start])


def main() -> None:
    args = parse_arguments()
    sources = Sources(Path(os.environ["XFORCED_DATA"]) / "train", HELD_OUT if args.hold_out else ())
    sampler = Surrogates(sources, args.device, args.years_per_batch, args.seed)
    network = initial_network(args, sampler)
    steps = None if args.minutes else args.steps
    settings = Settings(steps, args.minutes, args.learning_rate, ema=0.998, validations=5, seed=args.seed)
    progress = train(
        network,
        sampler,
        None,
        settings,
        objective=PRESETS[args.architecture].loss,
        device=args.device,
        checkpoint=args.checkpoint,
        data_id=data_id(args, sources),
    )
    provenance = {
        "trained_on": "surrogate ensembles built from CMIP5 and CMIP6 output by recipes/default_model.py",
        "started_from": args.start_from and registry.load(args.start_from).provenance | {"history": None},
        "held_out_families": [*TEST_FAMILIES, *sources.held_out],
        "settings": settings.identity() | {"years_per_batch": str(args.years_per_batch)},
        "hardware": torch.cuda.get_device_name(args.device) if args.device.type == "cuda" else "CPU",
        "software": {"torch": str(torch.__version__)},
        "samples": progress.samples,
        "history": progress.history,
    }
    name = ("paper-layers" if args.architecture == "paper" else DEFAULT) + "-held-out" * args.hold_out
    model = Model(
        network.cpu(),
        name,
        "surface_temperature",
        "K",
        provenance=provenance,
        error_shape=CALIBRATED._asdict(),
    )
    ship(model, args.output)
    print(f"Trained on {progress.samples} samples.", *progress.history, sep="\n")
    errors = validation_errors(network, sources.ensembles(held_out=True) + sources.complete_ensembles())
    print("Error² / σ²:", {kind: round(error, 4) for kind, error in errors.items()})


if __name__ == "__main__":
    torch.set_flush_denormal(True)  # they slow a CPU by a sixth
    main()
