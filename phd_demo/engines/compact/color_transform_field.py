"""Fields of color transforms, which the `compact` engine denoises instead of pixels.

A field is Bx15xhxw. Each cell has five coefficients for each of R, G and B: a row of a 3x3 matrix,
an offset and a quadratic tone curve term. The zero field is the identity. Images are Bx3xHxW in
[0, 1].
"""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional as F

_BASIS_TERM_COUNT = 5
FIELD_CHANNEL_COUNT = 3 * _BASIS_TERM_COUNT
_COEFFICIENT_SCALE = 0.15  # coefficients are divided by it, for the unit variance of diffusion


def _generate_basis_terms(image: Tensor) -> Iterator[Tensor]:
    """Yield tensors that broadcast to `image`, one at a time to bound memory."""
    yield from (image - 0.5).split(1, dim=1)
    yield image.new_full((1, 1, 1, 1), 0.5)
    yield 2 * image * (1 - image) - 1 / 3


def apply_field(field: Tensor, image: Tensor) -> Tensor:
    """Recolor `image`, with `field` resized bilinearly to it. The result is not clipped."""
    result = image
    term_coefficients = (field * _COEFFICIENT_SCALE).split(3, dim=1)
    for coefficients, term in zip(term_coefficients, _generate_basis_terms(image), strict=True):
        if coefficients.shape[-2:] != image.shape[-2:]:
            coefficients = F.interpolate(coefficients, image.shape[-2:], mode="bilinear")
        result = torch.addcmul(result, coefficients, term)
    return result


def apply_gain_to_field(field: Tensor, gain: Tensor) -> Tensor:
    """Return a field that also multiplies its output by `gain` (Bx1xhxw), at that resolution."""
    identity = torch.cat([torch.eye(3).flatten(), torch.ones(3), torch.zeros(3)])[:, None, None]
    field = F.interpolate(field, gain.shape[2:], mode="bilinear")
    return gain * field + (gain - 1) * identity / _COEFFICIENT_SCALE


def _solve_linear_system(matrix: Tensor, vector: Tensor) -> Tensor:
    """Skip the singularity check, which synchronizes a GPU; the ridge term makes it needless."""
    return torch.linalg.solve_ex(matrix, vector).result


def fit_field(source: Tensor, target: Tensor, mask: Tensor, cells: int) -> Tensor:
    """Fit a field of `cells` x `cells` that maps `source` to `target` under `mask` (Bx1xHxW).

    Each cell is a ridge regression, regularized toward the global fit to keep the field smooth.
    """
    terms = torch.stack([term.expand_as(source) for term in _generate_basis_terms(source)], dim=-1)

    def group_by_cell(values: Tensor) -> Tensor:
        """Reshape Bx3xHxWxK to B x 3 x cells x cells x pixels x K."""
        blocks = values.unflatten(3, (cells, -1)).unflatten(2, (cells, -1))
        return blocks.transpose(3, 4).flatten(4, 5)

    weighted_terms = group_by_cell(terms * mask[..., None]).transpose(-1, -2)
    gram = weighted_terms @ group_by_cell(terms)
    moment = weighted_terms @ group_by_cell((target - source)[..., None])
    area = mask.sum((2, 3)).clamp_min(1)[..., None, None, None, None]
    identity = torch.eye(_BASIS_TERM_COUNT, device=source.device)
    global_fit = _solve_linear_system(
        gram.sum((2, 3), keepdim=True) / area + 1e-3 * identity,
        moment.sum((2, 3), keepdim=True) / area,
    )
    penalty = 0.1 * weighted_terms.shape[-1]
    local_fit = _solve_linear_system(gram + penalty * identity, moment + penalty * global_fit)
    return local_fit[..., 0].permute(0, 4, 1, 2, 3).flatten(1, 2) / _COEFFICIENT_SCALE
