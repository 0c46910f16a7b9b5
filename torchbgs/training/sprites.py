"""The appearance of synthetic objects: people, vehicles, boxes and blobs, as square premultiplied RGBA images."""

import math
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from torchbgs.training.assets import Assets
from torchbgs.training.sampling import (
    Array,
    choice,
    gauss,
    sample_bernoulli,
    sample_color,
    sample_color_matrix,
    sample_gaussian,
    sample_log_uniform,
    sample_noise,
    to_rgb,
    uniform,
)


class Sprite:
    """One object's appearance.

    Args:
        size: the object's size in cells.
        local_color: the background's colour near it, which some objects resemble.
        camouflaged: the object may have no colour of its own, only texture.
    """

    def __init__(self, assets: Assets, size: float, local_color: Array, camouflaged: bool) -> None:
        kinds = ["cutout"] * 4 + ["walker", "vehicle", "vehicle", "blob", "blob", "box"]
        self.kind = choice(kinds if size > 5 else ["blob", "box"])
        self.resolution, self.aspect = int(min(max(2 * size, 12), 72)), min(uniform(0.4, 1.2), 1)
        colors = [
            local_color + gauss(0, 12) + sample_gaussian(3, 3) if sample_bernoulli(0.15) else sample_color()
            for _ in range(3)
        ]
        self.colors = [
            (*map(float, color), 1) for color in (colors[:1] * 3 if sample_bernoulli(0.25) else colors)
        ]
        shape = self.resolution, self.resolution
        noise = to_rgb(50 * sample_noise(sample_log_uniform(1, 12), 1, shape))
        texture = assets.sample_photo(*shape) if sample_bernoulli(0.6) else noise
        self.texture = (texture - texture.mean((0, 1))) * choice([0, 0.05, 0.15, 0.3, 0.6, 1])
        self.is_camouflaged = bool(camouflaged and self.texture.std() > 6)
        if self.kind == "cutout" and (self.is_camouflaged or not assets.cutouts):
            self.kind = "walker"
        self.grid = np.mgrid[: self.resolution, : self.resolution].astype(np.float32)
        self.deformation = (
            0.35 if self.kind == "cutout" else choice([0, 0, 0.03, 0.2]) * (self.kind == "blob")
        )
        self.image = (
            self.create_cutout(choice(assets.cutouts)) if self.kind == "cutout" else self.draw_shape(0)
        )

    @property
    def ground_offset(self) -> float:
        """The distance from the centre to the ground, as a fraction of the size."""
        return 0.48 if self.kind in ("cutout", "walker") else 0.4 * self.aspect

    def render(self, phase: float) -> Array:
        """Return the image at `phase` radians of its gait."""
        if self.kind == "walker":
            return self.draw_shape(phase)
        if not self.deformation:
            return self.image
        (rows, columns), center = self.grid, self.resolution / 2
        stretch = 1 + self.deformation * math.sin(phase) * (rows / self.resolution) ** 2
        return cv2.remap(self.image, center + (columns - center) * stretch, rows, cv2.INTER_LINEAR)

    def create_cutout(self, source: Array) -> Array:
        width = round(self.resolution * uniform(0.85, 1.3) * source.shape[1] / source.shape[0])
        width = min(max(width, 2), self.resolution)
        flipped = source[:, :: choice([1, -1])].astype(np.float32)
        cutout: Array = cv2.resize(flipped, (width, self.resolution), interpolation=cv2.INTER_AREA)
        cutout[..., :3] = cv2.transform(cutout[..., :3], sample_color_matrix() * uniform(0.4, 1.3))
        cutout[..., 3] /= 255
        margin = self.resolution - width
        return np.pad(cutout, ((0, 0), (margin // 2, margin - margin // 2), (0, 0)))

    def draw_shape(self, phase: float) -> Array:
        canvas, colors = np.zeros((self.resolution, self.resolution, 4), np.float32), self.colors

        def fill_polygon(points: Any, color: Sequence[float]) -> None:
            vertices = 16 * self.resolution * (0.5 + np.array(points) * (1, self.aspect))
            cv2.fillPoly(canvas, [vertices.astype(np.int32)], color, shift=4)

        def draw_limb(start: Any, end: Any, thickness: float, color: Sequence[float]) -> None:
            start, end = (
                [round(16 * self.resolution * (0.5 + value)) for value in xy] for xy in (start, end)
            )
            cv2.line(canvas, start, end, color, max(round(thickness * self.resolution), 1), shift=4)

        if self.kind == "walker":
            swing = 0.16 * math.sin(phase)
            for side in (1, -1):
                draw_limb((0.03 * side, 0.03), (side * swing, 0.45), 0.08, colors[0])
                draw_limb((0.06 * side, -0.27), (side * (0.09 - swing), 0.03), 0.05, colors[1])
            draw_limb((0, -0.25), (0, -0.02), 0.1 + 0.12 * self.aspect, colors[1])
            draw_limb((0, -0.43), (0, -0.41), 0.11, colors[2])
        elif self.kind == "vehicle":
            body = [(-0.48, 0.35), (-0.47, -0.1), (-0.3, -0.45), (0.2, -0.45), (0.46, -0.05), (0.48, 0.35)]
            fill_polygon(body, colors[0])
            fill_polygon(
                [(-0.33, -0.1), (-0.24, -0.36), (0.16, -0.36), (0.3, -0.1)], (*[uniform(10, 130)] * 3, 1)
            )
            for x in (-0.28, 0.28):
                draw_limb(
                    (x, 0.34 * self.aspect), (x, 0.35 * self.aspect), 0.2 * self.aspect, (15, 15, 15, 1)
                )
        elif self.kind == "box":
            corners = np.array([(-0.48, -0.48), (0.48, -0.48), (0.48, 0.48), (-0.48, 0.48)])
            fill_polygon(corners * (choice([1, uniform(0.4, 1)]), 1), colors[0])
        else:
            angles, roughness = np.linspace(0, 2 * np.pi, 32, endpoint=False), choice([0, 0.1, 0.25])
            radius = (
                np.sum([gauss(0, roughness) * np.cos(k * angles + uniform(0, 6)) for k in (2, 3, 5)], 0) + 1
            )
            radius = 0.48 * radius.clip(0.2) / radius.max()
            outline = np.stack([radius * np.cos(angles), radius * np.sin(angles)], 1)
            fill_polygon(outline, colors[0])
            fill_polygon(outline[: choice([3, 12, 18])], colors[1])
        color = self.texture if self.is_camouflaged else (canvas[..., :3] + self.texture).clip(0, 255)
        canvas[..., :3] = color * canvas[..., 3:]
        return canvas
