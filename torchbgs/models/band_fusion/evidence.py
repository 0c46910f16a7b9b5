"""How strongly each cell of a frame differs from the background, fused over the bands and over space."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from torchbgs.functional.barrier import stored
from torchbgs.functional.morphology import blur_valid, dilate_valid
from torchbgs.functional.padding import crop_border
from torchbgs.functional.reductions import concatenate_channels
from torchbgs.models.band_fusion.bands import Comparison, compute_texture
from torchbgs.models.band_fusion.pooling import average_frame, compute_gradients, pool_along_edges

# In the order of `Comparison.bands`: Y, Cr, Cb, coarse Y, two gradients, two fine details.
BAND_WEIGHTS = [0.2, 0.2, 0.2, 0.2, 0.15, 0.15, 0.05, 0.05]
LIGHT_TOLERANCE = [0.15, 0.09, 0.09, 0.3, 0.06, 0.06, 0.045, 0.045]
HALO_TOLERANCE = [0.2, 0.12, 0.12, 0.8, 0.28, 0.28, 0.2, 0.2]
SHAKE_TOLERANCE = [0.95, 0.0, 0.0, 0.95, 0.95, 0.95, 0.0, 0.0]


class VarianceTolerance(NamedTuple):
    """Additional variance for changes that are not objects, and that a cell's history cannot predict.

    `light` has one value for each band. The others are planes, which all bands share.
    """

    texture: Tensor
    light: Tensor
    brightness: Tensor
    halo: Tensor
    shake: Tensor


class Evidence(nn.Module):
    """The classifier of `BandFusion`. Its buffers are the scene-dependent constants, and can be trained."""

    weights: Tensor
    light_tolerance: Tensor
    halo_tolerance: Tensor
    texture_tolerance: Tensor
    shake_tolerance: Tensor
    shadow_strength: Tensor
    shadow_tolerance: Tensor
    shadow_flatness: Tensor
    shadow_range: Tensor
    saturation: Tensor
    boundary: Tensor
    hysteresis: Tensor
    edge_softness: Tensor

    def __init__(self) -> None:
        super().__init__()
        defaults = {
            "weights": BAND_WEIGHTS,
            "light_tolerance": LIGHT_TOLERANCE,
            "halo_tolerance": HALO_TOLERANCE,
            "texture_tolerance": 0.1,
            "shake_tolerance": SHAKE_TOLERANCE,
            "shadow_strength": 0.9,
            "shadow_tolerance": 1.0,
            "shadow_flatness": 0.0,
            "shadow_range": [0.25, 0.9],
            "saturation": 2.1,
            "boundary": 1.0,
            "hysteresis": 0.1,
            "edge_softness": [3.0, 0.1],
        }
        for name, value in defaults.items():
            self.register_buffer(name, torch.tensor(value))

    def forward(
        self, comparison: Comparison, variance: Tensor, previous_mask: Tensor, threshold: float, shadows: bool
    ) -> tuple[Tensor, Tensor]:
        """Return each cell's score, which is at least -1, and the brightness difference that counts as an edge.

        `variance` is that of each band, and `previous_mask` holds zeros and ones.
        """
        luma, is_background = crop_border(comparison.expected, 8), 1 - previous_mask
        contrast = stored((average_frame((luma - average_frame(luma)).square()) + 1e-6).sqrt())
        tolerances = self.compute_tolerances(comparison, contrast, is_background)
        # The gradient bands are computed twice, which is faster than keeping all bands in memory.
        squares = [
            self.normalize_squares(comparison, variance, tolerances, band, band_count)
            for band, band_count in [(0, 8), (4, 1), (5, 1)]
        ]
        evidence = self.fuse_bands(squares[0], squares[1] + squares[2], is_background, threshold)
        if shadows:
            evidence = evidence * (1 - self.shadow_strength * self.estimate_shadow(comparison))

        noise = (variance[:, :3].sum(1, keepdim=True) + 1e-6).sqrt()
        softness = self.edge_softness[0] * noise + self.edge_softness[1] * contrast + 1
        # A replicated border would count one cell's noise many times.
        padded = [stored(nn.functional.pad(plane, [7, 7, 7, 7])) for plane in [evidence, softness]]
        pooled = pool_along_edges(padded[0], crop_border(comparison.colours, 1), padded[1], [1, 2, 4])
        return pooled + self.hysteresis * previous_mask - self.boundary, softness

    def normalize_squares(
        self,
        comparison: Comparison,
        variance: Tensor,
        tolerances: VarianceTolerance,
        first_band: int,
        band_count: int,
    ) -> Tensor:
        """Return the squares of `band_count` bands from `first_band`, divided by variance plus tolerance."""
        halo = self.halo_tolerance.narrow(0, first_band, band_count).view(-1, 1, 1) * tolerances.halo
        shake = self.shake_tolerance.narrow(0, first_band, band_count).view(-1, 1, 1) * tolerances.shake
        light = tolerances.light.narrow(1, first_band, band_count) * tolerances.brightness
        tolerance = tolerances.texture + light + halo.square()
        squares = comparison.bands.narrow(1, first_band, band_count).square() * (1 - shake).clamp(min=0)
        return squares / (variance.narrow(1, first_band, band_count) + tolerance)

    def compute_tolerances(
        self, comparison: Comparison, contrast: Tensor, is_background: Tensor
    ) -> VarianceTolerance:
        """Return the tolerances for one frame. `contrast` is the standard deviation of the background's luma."""
        # 1/12 is the variance of quantisation to integer levels.
        texture_variance = stored(
            1 / 12 + self.texture_tolerance.square() * compute_texture(crop_border(comparison.expected, 7))
        )
        # High-contrast objects cause halos, reflections and soft shadows. Squaring exempts faint objects.
        change = crop_border(comparison.colours[:, 1], 1).abs()
        change = change[:, :1] + 0.5 * (change[:, 1:2] + change[:, 2:])
        halo = stored((0.01 * blur_valid(change.square(), [1, 2, 4])).clamp(max=30))
        light = contrast * (contrast / 50).clamp(max=1.3)
        # A high-contrast object also shades distant cells, but only in the two luma bands.
        band = torch.arange(self.weights.shape[0], device=halo.device).view(-1, 1, 1)
        shading = torch.where((band == 0) | (band == 3), 2 * halo.amax([-2, -1], keepdim=True), 0.0)
        light = stored((self.light_tolerance.view(-1, 1, 1) * torch.maximum(light, shading)).square())
        luma = crop_border(comparison.expected, 8)
        brightness = stored(0.2 + 0.8 * luma / (average_frame(luma) + 1))
        return VarianceTolerance(
            texture_variance, light, brightness, halo, self.estimate_shake(comparison, is_background)
        )

    def estimate_shake(self, comparison: Comparison, is_background: Tensor) -> Tensor:
        """Return the camera shake in [0, 1], for cells whose luma is within the range of the nearby background."""
        extremes = dilate_valid(concatenate_channels([comparison.expected, -comparison.expected]), [1, 3, 4])
        maximum, minimum, luma = extremes[:, :1], -extremes[:, 1:], crop_border(comparison.observed, 8)
        excess = torch.maximum(luma - maximum, minimum - luma).clamp(min=0)
        in_range = (1 - excess / (0.3 * comparison.bands[:, :1].abs() + 1e-3)).clamp(min=0)
        # Shaking changes the coarse band at every edge. Noise and ripples mostly cancel in it.
        edges = is_background * (maximum - minimum).square() / 8
        edge_change = in_range * torch.minimum(comparison.bands[:, 3:4].square(), edges)
        shake_energy = average_frame(edge_change) / (average_frame(edges) + 1e-3)
        return stored(in_range * (1 - 1 / (1 + (shake_energy / 0.22).square().square())))

    def fuse_bands(
        self, squares: Tensor, gradient_squares: Tensor, is_background: Tensor, threshold: float
    ) -> Tensor:
        """Return the bands' weighted sum over `threshold`. Saturation keeps one band or cell from dominating."""
        # Large gradient residuals over the whole frame mean more noise: a key frame, or higher sensor gain.
        gradient_energy = 0.75 * average_frame(is_background * gradient_squares.clamp(max=8))
        noise_scale = stored((gradient_energy / (average_frame(is_background) + 1e-3)).clamp(min=1))
        saturated = 25 - 625 * noise_scale / (25 * noise_scale + squares)
        evidence = (self.weights.view(-1, 1, 1) * saturated).sum(1, keepdim=True) / threshold
        return evidence * (1 + (evidence / self.saturation).square()).rsqrt()

    def estimate_shadow(self, comparison: Comparison) -> Tensor:
        """Return the confidence in [0, 1] that a cell shows the background's texture and colour, attenuated."""
        light_ratio = (crop_border(comparison.observed, 4) + 4) / (crop_border(comparison.expected, 4) + 4)
        chroma = crop_border(comparison.colours[:, :, 1:], 4)
        chroma_residual = chroma[:, 0] - light_ratio * (chroma[:, 0] - chroma[:, 1])
        residual = 0.3 * chroma_residual.square().sum(1, keepdim=True)
        texture_energy = torch.zeros_like(light_ratio)
        for observed_gradient, expected_gradient in zip(
            compute_gradients(crop_border(comparison.observed, 3), 1),
            compute_gradients(crop_border(comparison.expected, 3), 1),
        ):
            residual = residual + (observed_gradient - light_ratio * expected_gradient).square()
            texture_energy = texture_energy + (light_ratio * expected_gradient).square()
        pooled = blur_valid(concatenate_channels([residual, texture_energy]), [1, 1])
        # Without texture a shadow is indistinguishable from a dark object, unless `shadow_flatness` was trained.
        max_residual = (self.shadow_tolerance * pooled[:, 1:] + 50 * self.shadow_flatness).clamp(min=0) + 0.01
        ratio = ((pooled[:, :1] + 1) / (0.75 * max_residual)).clamp(max=4)
        light_ratio = crop_border(light_ratio, 2)
        range_margin = torch.minimum(light_ratio - self.shadow_range[0], self.shadow_range[1] - light_ratio)
        is_attenuated = (40 * range_margin).sigmoid()
        confidence = is_attenuated / (1 + ratio.square().square().square())
        # A shadow's boundary is itself an edge, so it takes the confidence of the interior cells.
        return crop_border(is_attenuated, 2) * dilate_valid(confidence, [2])
