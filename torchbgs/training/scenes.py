"""Endless labelled training streams, composed from a background, objects, light and a camera."""

from collections.abc import Iterator

import cv2
import numpy as np

from torchbgs.training import camera
from torchbgs.training.assets import Assets
from torchbgs.training.backgrounds import add_clip_objects, generate_background, generate_clip_view
from torchbgs.training.illumination import add_exposure, add_local_light
from torchbgs.training.objects import Population, add_camouflage, add_objects, add_occluder
from torchbgs.training.plain import create_plain_scene
from torchbgs.training.sampling import (
    ZEROS,
    Array,
    Sample,
    choice,
    generator,
    sample_bernoulli,
    sample_log_uniform,
    to_luma,
    to_uint8,
)

# Whether the frame starts a scene, whether that first frame is a clean background, and whether to corrupt the state.
Flags = tuple[bool, bool, bool]


def sample_population(has_real_objects: bool, camouflaged: bool) -> Population:
    arrival_probability = sample_log_uniform(0.008, 0.25)
    if has_real_objects:
        return Population(choice([0, 0, 1, 2]), sample_log_uniform(5, 90), arrival_probability, camouflaged)
    kind = generator.choices(["usual", "distant", "tiny", "crowd"], [0.62, 0.16, 0.14, 0.08])[0]
    return {
        "usual": Population(
            choice([1, 1, 1, 2, 2, 2, 3, 3, 5]), sample_log_uniform(10, 90), arrival_probability, camouflaged
        ),
        "distant": Population(choice([2, 4, 6]), sample_log_uniform(5, 18), 2 * arrival_probability, False),
        "tiny": Population(choice([1, 1, 2, 3]), sample_log_uniform(1.5, 6), 2 * arrival_probability, False),
        "crowd": Population(8, sample_log_uniform(30, 100), 0.5, camouflaged),
    }[kind]


def create_scene(assets: Assets, frame_count: int, starts_clean: bool) -> Iterator[Sample]:
    """Return the frames of a random scene, whose disturbances fall within the first `frame_count`.

    Only a scene that `starts_clean` may have occluders, which are otherwise indistinguishable from foliage.
    """
    source = generator.choices(
        ["clip", "pasted", "synthetic"], [0.27, 0.13 * bool(assets.static_clips), 0.6]
    )[0]
    camouflaged = sample_bernoulli(0.25)
    samples = generate_clip_view(assets.sample_clip()) if source == "clip" else generate_background(assets)
    samples = add_clip_objects(samples, choice(assets.static_clips)) if source == "pasted" else samples
    population = sample_population(source != "synthetic", camouflaged and sample_bernoulli(0.3))
    samples = add_objects(samples, assets, population)
    if camouflaged and not population.camouflaged and sample_bernoulli(0.65):
        samples = add_camouflage(samples)
    samples = add_occluder(samples) if starts_clean and sample_bernoulli(0.1) else samples
    samples = add_local_light(samples, frame_count)
    samples = camera.add_camera_motion(add_exposure(samples, frame_count, camouflaged), frame_count)
    samples = camera.add_optics(samples, frame_count)
    samples = camera.add_border(samples) if sample_bernoulli(0.05) else samples
    samples = camera.add_sensor_noise(samples, frame_count, 1.5 if camouflaged else 4)
    samples = camera.add_timestamp(samples) if sample_bernoulli(0.12) else samples
    samples = camera.add_jpeg(samples) if sample_bernoulli(0.22) else samples
    samples = camera.add_block_skipping(samples) if sample_bernoulli(0.13) else samples
    samples = camera.add_blotches(samples) if sample_bernoulli(0.08) else samples
    return camera.add_damaged_frames(samples)


def generate_frames(assets: Assets) -> Iterator[tuple[Array, Flags]]:
    """Yield scene after scene. A frame is uint8 (HEIGHT,WIDTH,8): the fields of `Sample`, scaled to 255."""
    while True:
        frame_count, starts_clean = int(sample_log_uniform(25, 250)), sample_bernoulli(0.2)
        repeat_probability = 0.4 * sample_bernoulli(0.05)
        if sample_bernoulli(0.14):
            scene = create_plain_scene(assets, frame_count)
        else:
            scene = create_scene(assets, frame_count, starts_clean)
        for index, (image, plate, label, weight) in zip(range(frame_count), scene):
            if index == 0:
                image = first_image = plate if starts_clean else image
                undetectable_mask = ZEROS if starts_clean else (label > 0.1).astype(np.float32)
            # An object that has not moved since the first frame cannot be detected.
            if cv2.hasNonZero(undetectable_mask):
                undetectable_mask = undetectable_mask * (label > 0.1)
                change = cv2.blur(to_luma(abs(image - first_image)), (5, 5))
                weight = weight * (1 - undetectable_mask * (1 - (change / 40 - 0.2).clip(0, 0.5)))
            frame = cv2.merge(
                [to_uint8(image), to_uint8(plate), to_uint8(255 * label), to_uint8(255 * weight)]
            )
            # An estimated background may have errors too.
            is_corrupted = sample_bernoulli(0.4 if starts_clean and index == 1 else 0.004)
            yield frame, (index == 0, starts_clean, is_corrupted)
            if sample_bernoulli(repeat_probability):
                yield frame, (False, False, False)
