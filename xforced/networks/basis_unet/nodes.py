"""The 10° nodes on which large scales are judged, and the moves between them and the network's grid."""

import math

import torch
from torch import Tensor, nn

from xforced.networks.basis_unet.layers import COLUMNS, ROWS, TINY, cell_area

NODE_ROWS, NODE_COLUMNS = ROWS // 2, COLUMNS // 2
NODES = NODE_ROWS * NODE_COLUMNS


def node_points(zonality: float) -> Tensor:
    """The nodes as (node, 3) on a globe stretched along its axis, so that nearness reaches east and west."""
    lat = (torch.arange(NODE_ROWS) + 0.5) * math.pi / NODE_ROWS - math.pi / 2
    lat, lon = torch.meshgrid(lat, torch.arange(NODE_COLUMNS) * 2 * math.pi / NODE_COLUMNS, indexing="ij")
    return torch.stack([lat.cos() * lon.cos(), lat.cos() * lon.sin(), zonality * lat.sin()], 2).flatten(0, 1)


def nearness(points: Tensor, among: slice = slice(None)) -> Tensor:
    """A Gaussian of the distance from some of the points to each one."""
    squares = points.square().sum(1)
    # The clamp keeps far pairs from becoming denormal numbers, which are slow on a CPU.
    return (points[among] @ points.T - (squares + squares[among, None]) / 2).clamp(-12, 0).exp()


class ZonalKernels(nn.Module):
    """Multiplies maps on the nodes by symmetric kernels that are the same at every longitude.

    Zonal waves diagonalise such a kernel, which makes this twenty times less work than the whole matrix.
    """

    def __init__(self, rows: Tensor) -> None:
        """`rows` (kernel, latitude, node) is each kernel about the nodes of the first longitude."""
        super().__init__()
        columns = torch.arange(NODE_COLUMNS, dtype=torch.float64)
        phase = 2 * math.pi / NODE_COLUMNS * columns[:, None] * columns
        # Hartley's waves are real, and their matrix is its own inverse.
        self.waves = nn.Buffer((phase.cos() + phase.sin()) / math.sqrt(NODE_COLUMNS), persistent=False)
        spectra = rows.double().unflatten(2, (NODE_ROWS, NODE_COLUMNS)) @ phase.cos()
        self.spectra = nn.Buffer(spectra.permute(0, 3, 2, 1).contiguous(), persistent=False)

    def forward(self, maps: Tensor) -> Tensor:
        """From (..., kernel or 1, node) to (..., kernel, node)."""
        waves = maps.to(self.waves).flatten(0, -3).unflatten(2, (NODE_ROWS, NODE_COLUMNS)) @ self.waves
        mixed = (waves.permute(1, 3, 0, 2) @ self.spectra).permute(2, 0, 3, 1)
        return (mixed.contiguous() @ self.waves).float().view(*maps.shape[:-2], len(self.spectra), NODES)


def _doubling(size: int, periodic: bool) -> Tensor:
    """The matrix that interpolates linearly onto cells of half the width."""
    fine = torch.arange(2 * size)
    nearest, other = fine // 2, fine // 2 + 2 * (fine % 2) - 1
    other = other % size if periodic else other.clamp(0, size - 1)
    return 0.75 * torch.eye(size)[nearest] + 0.25 * torch.eye(size)[other]


class Nodes(nn.Module):
    """Moves flat maps between the network's grid and the nodes."""

    def __init__(self) -> None:
        super().__init__()
        self.area = nn.Buffer(cell_area(ROWS).flatten(), persistent=False)
        self.rows = nn.Buffer(_doubling(NODE_ROWS, periodic=False), persistent=False)
        self.columns = nn.Buffer(_doubling(NODE_COLUMNS, periodic=True), persistent=False)

    def total(self, maps: Tensor) -> Tensor:
        """Each node's sum over its cells, weighted by area."""
        cells = (maps * self.area).unflatten(-1, (NODE_ROWS, 2, NODE_COLUMNS, 2))
        pairs = cells[..., 0] + cells[..., 1]
        return (pairs[..., 0, :] + pairs[..., 1, :]).flatten(-2)

    def interpolate(self, nodes: Tensor) -> Tensor:
        return (self.rows @ (nodes.unflatten(-1, (NODE_ROWS, NODE_COLUMNS)) @ self.columns.T)).flatten(-2)

    def pool(self, maps: Tensor, weight: Tensor) -> Tensor:
        return self.total(maps * weight) / self.total(weight).clamp_min(TINY**2)

    def spread(self, nodes: Tensor, weight: Tensor) -> Tensor:
        return self.interpolate(nodes * weight) / self.interpolate(weight).clamp_min(TINY)
