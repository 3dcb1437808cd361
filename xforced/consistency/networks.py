"""Three small neural classifiers. Each is refitted from the same first weights for every labelling."""

import copy

import numpy as np
import torch
from torch import nn

WIDTH = 4
# Training stops while the fit is still poor. Any network can learn a few dozen labels by heart,
# and then all labellings score alike; real differences are learned sooner.
STEPS = 6
LEARNING_RATE = 40.0  # divided by the width of the last layer, which sets the curvature of the loss


class Recurrent(nn.Module):
    """A gated recurrent unit over (run, channel, step), read at every step."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.cell = nn.GRU(channels, 2 * WIDTH, batch_first=True)

    def forward(self, series: torch.Tensor) -> torch.Tensor:
        return self.cell(series.transpose(1, 2))[0].mean(dim=1)


def build(method: str, features: np.ndarray, seed: int) -> nn.Module:
    """An untrained network that gives one logit per run, all zero at first."""
    channels = features.shape[1]
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(seed)
        body: nn.Module
        if method == "rnn":
            body = Recurrent(channels)
        elif method == "cnn":
            body = nn.Sequential(nn.Conv2d(channels, 2 * WIDTH, 4, stride=2, padding=1), nn.Tanh())
        else:
            convolution = nn.Conv3d(channels, WIDTH, (3, 4, 4), stride=(1, 2, 2), padding=(0, 1, 1))
            body = nn.Sequential(convolution, nn.Tanh())
        head = nn.Linear(body(torch.as_tensor(features[:1])).numel(), 1, bias=False)
        head.weight.zero_()
    return nn.Sequential(body, nn.Flatten(), head, nn.Flatten(0))


def fitted_statistic(network: nn.Module, features: np.ndarray, is_test: np.ndarray) -> float:
    """mean((r - share of test runs)²) after training a copy of the network on these labels."""
    network = copy.deepcopy(network)
    inputs, labels = torch.tensor(features), torch.tensor(is_test, dtype=torch.float32)
    share = labels.mean()
    parameters = list(network.parameters())
    rate = LEARNING_RATE / parameters[-1].numel()
    with torch.enable_grad():
        for _ in range(STEPS):
            loss = nn.functional.binary_cross_entropy_with_logits(network(inputs) + share.logit(), labels)
            gradients = torch.autograd.grad(loss, parameters)
            for parameter, gradient in zip(parameters, gradients, strict=True):
                parameter.data -= rate * gradient
    with torch.no_grad():
        return float(((network(inputs) + share.logit()).sigmoid() - share).square().mean())
