"""Tell forced from internal structure in a map by their different spatial covariances."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from xforced.networks.basis_unet.layers import solve_positive
from xforced.networks.basis_unet.nodes import NODES, Nodes, nearness, node_points

# Keeps the covariances safely positive definite in float32.
NUGGET = 0.01
# Adam moves every weight at one pace, so weights that have far to go are multiplied up.
GAIN, PATTERN_GAIN = 3, 5
# A finite sample of slow modes understates the noise, and a record with none still gets a floor.
NOISE_MARGIN, NOISE_FLOOR = 1.3, 0.03


class Correlation(nn.Module):
    """A learned correlation between nodes: shared patterns, damped with distance in a learned geometry."""

    def __init__(self, radians: float, rank: int) -> None:
        super().__init__()
        self.points = nn.Buffer(node_points(zonality=1.5) / radians, persistent=False)
        self.log_stretch = nn.Parameter(torch.zeros(3))
        self.patterns = nn.Parameter(0.02 * torch.randn(NODES, rank))
        self._last: tuple[Tensor, Tensor] | None = None

    def forward(self) -> Tensor:
        if torch.is_grad_enabled():
            return self._matrix()
        # It depends on the weights alone, and would take a tenth of each pass.
        weights = torch.cat([self.log_stretch, self.patterns.flatten()])
        last = self._last
        if last is None or last[0].device != weights.device or not torch.equal(last[0], weights):
            last = self._last = weights, self._matrix()
        return last[1]

    def _matrix(self) -> Tensor:
        patterns = normalize(
            torch.cat([torch.ones_like(self.points[:, :1]), PATTERN_GAIN * self.patterns], 1), dim=1
        )
        return nearness(self.points * (GAIN * self.log_stretch).exp()) * (patterns @ patterns.T)


class Covariances(nn.Module):
    """How forced and internal structure are correlated in space, for one group of series."""

    def __init__(self) -> None:
        super().__init__()
        # Each has a reach in radians and a number of learned patterns.
        self.broad, self.local = Correlation(1.0, 32), Correlation(0.25, 8)
        self.shares = nn.Parameter(torch.tensor([[0, 0, -0.5], [0, 0, -0.5]]))

    def forward(self, maps: Tensor, signal: Tensor, precision: Tensor, own: Tensor, usual: Tensor) -> Tensor:
        """The expected forced part of maps (record, series, node).

        Args:
            maps: Forced plus internal structure.
            signal: The spread of the forced part at each node.
            precision: The inverse spread of the internal part, and zero at nodes with no data.
            own: The correlation of this record's noise.
            usual: That of the training data's.
        """
        forced_share, noise_share = (GAIN * self.shares).softmax(1)
        forced = (forced_share[0] * self.broad()).addcmul_(self.local(), forced_share[1])
        ratio, present = signal * precision, (precision > 0).float()
        forced_nugget = forced_share[2] + NUGGET
        diagonal = forced_nugget * ratio.square() + present * (noise_share[2] + NUGGET) + 1 - present

        def covariance_times(columns: Tensor) -> Tensor:
            rows = columns.mT
            noise = noise_share[0] * (rows @ own) + noise_share[1] * present * (present * rows @ usual)
            return (ratio * (ratio * rows @ forced) + noise + diagonal * rows).mT

        with torch.no_grad():
            covariance = (ratio.mT * forced).mul_(ratio).addcmul_(own, noise_share[0])
            covariance.addcmul_(usual if present.all() else present.mT * usual, noise_share[1] * present)
            covariance.diagonal(dim1=1, dim2=2).add_(diagonal[:, 0])
        weights = ratio * solve_positive(covariance, (maps * precision).mT, covariance_times).mT
        return signal * (weights @ forced + forced_nugget * weights)


class Kriging(nn.Module):
    """Splits the large scales of maps (record, series, cell) into a forced and an internal part."""

    def __init__(self) -> None:
        super().__init__()
        self.nodes = Nodes()
        self.locality, self.usual_noise = Correlation(0.7, 0), Correlation(0.45, 24)
        self.leading, self.minor = Covariances(), Covariances()

    def forward(
        self, maps: Tensor, weight: Tensor, modes: Tensor, spreads: Tensor, log_factors: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Krige maps whose cells have `weight` between zero and one, given samples `modes` of their noise.

        `spreads` is the forced size to expect of the leading and of the minor maps. `log_factors` adjusts
        those two, then the noise's two, cell by cell.
        """
        maps, modes, factors, weight = (
            self.nodes.pool(part, weight) for part in (maps, modes, log_factors, weight)
        )
        signal, noise = factors.exp().chunk(2, 1)
        noise = noise * (
            NOISE_MARGIN * modes.square().sum(1, keepdim=True).sqrt() + NOISE_FLOOR * spreads[:, 1:]
        )
        signal, precision, modes = signal * spreads, weight / noise, normalize(modes, dim=1)
        own, usual = modes.mT @ modes * self.locality(), self.usual_noise()
        leading = self.leading(maps[:, :1], signal[:, :1], precision[:, :1], own, usual)
        forced = torch.cat([leading, self.minor(maps[:, 1:], signal[:, 1:], precision[:, 1:], own, usual)], 1)
        return self.nodes.spread(forced, weight), self.nodes.spread(maps - forced, weight)
