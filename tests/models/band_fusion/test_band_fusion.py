"""BandFusion's behaviour at its defaults, on synthetic scenes."""

import pytest
import torch
from torch.nn.functional import interpolate, pad

from torchbgs import BandFusion, Stream
from torchbgs.io.scene import demo_scene
from torchbgs.torchscript import SCRIPT_FUNCTION, call_entry_point

HEIGHT, WIDTH = 72, 96
RED = (230, 40, 40)


def create_texture(seed=0, cell_size=4, level=110.0, contrast=20.0, channels=3):
    generator = torch.Generator().manual_seed(seed)
    coarse = torch.randn(1, channels, HEIGHT // cell_size, WIDTH // cell_size, generator=generator)
    return level + contrast * interpolate(coarse, (HEIGHT, WIDTH), mode="bilinear")[0]


def create_box_mask(top, left, height, width):
    mask = torch.zeros(1, HEIGHT, WIDTH, dtype=torch.bool)
    mask[:, top : top + height, left : left + width] = True
    return mask


def composite_region(scene, region, fill):
    return torch.where(region, fill if torch.is_tensor(fill) else torch.tensor(fill).view(-1, 1, 1), scene)


def compute_iou(mask, truth):
    return ((mask & truth).sum() / (mask | truth).sum()).item()


def compute_coverage(mask):
    return mask.float().mean().item()


class NoisyCamera:
    """Adds sensor noise to scenes and passes them to a stream."""

    def __init__(self, noise=2.0, **settings):
        self.stream = Stream(BandFusion(**settings), compile=False)
        self.noise, self.generator = noise, torch.Generator().manual_seed(1)

    def capture(self, scene):
        noisy = scene + self.noise * torch.randn(scene.shape, generator=self.generator)
        return noisy.round().clamp(0, 255).to(torch.uint8)

    def __call__(self, scene, frames=1):
        for _ in range(frames):
            mask = self.stream(self.capture(scene))
        return mask


ILLUMINATION_CHANGES = {
    "off": lambda scene: 0.3 * scene,
    "clipping": lambda scene: 2.2 * scene,
    "slight": lambda scene: 1.08 * scene,
    "offset": lambda scene: scene + 40,
    "gamma": lambda scene: 255 * (scene / 255) ** 0.6,
    "warm": lambda scene: scene * torch.tensor([1.25, 1.0, 0.7]).view(3, 1, 1),
    "gradient": lambda scene: scene * torch.linspace(1.1, 1.9, WIDTH),
}


@pytest.mark.parametrize("frames", [1, 5])
@pytest.mark.parametrize("change", ILLUMINATION_CHANGES)
def test_an_illumination_change_is_learned_and_a_later_object_detected(change, frames):
    camera, scene, region = NoisyCamera(), create_texture(), create_box_mask(20, 30, 20, 20)
    changed_scene = ILLUMINATION_CHANGES[change](scene)
    camera(scene, 25)
    for step in range(1, frames + 1):
        camera(torch.lerp(scene, changed_scene, step / frames))
    assert compute_coverage(camera(changed_scene, 4)) < 0.02
    camera(changed_scene, 5)
    assert compute_iou(camera(composite_region(changed_scene, region, RED)), region) > 0.8


@pytest.mark.parametrize(("level", "final_gain"), [(8, 0.5), (16, 0.5), (30, 0.5), (16, 1.5)])
def test_exposure_gain_is_not_applied_to_side_bars(level, final_gain):
    camera, scene = NoisyCamera(), create_texture(cell_size=6, contrast=35)
    for gain in [1] * 30 + [final_gain] * 110:
        mask = camera.stream(pad(camera.capture(gain * scene), [16, 16], value=level))
    assert compute_coverage(mask) < 0.02
    assert (255 * camera.stream.background()[..., :16] - level).abs().max() < 1


@pytest.mark.parametrize("level", [30, 128])
@pytest.mark.parametrize("change", ILLUMINATION_CHANGES)
def test_an_illumination_change_between_grey_side_bars_is_learned(change, level):
    camera, scene = NoisyCamera(), create_texture(cell_size=6, contrast=35)
    for image in [scene] * 25 + [ILLUMINATION_CHANGES[change](scene)] * 5:
        mask = camera.stream(pad(camera.capture(image), [16, 16], value=level))
    assert compute_coverage(mask) < 0.02


@pytest.mark.parametrize("noise", [0, 2])
@pytest.mark.parametrize("slope", [0, 60])
def test_a_uniform_region_beside_a_large_object_is_not_a_side_bar(slope, noise):
    camera, region = NoisyCamera(noise), create_box_mask(0, 42, HEIGHT, 54)
    scene = torch.linspace(90, 90 + slope, WIDTH).expand(3, HEIGHT, -1)
    camera(scene, 25)
    assert compute_iou(camera(composite_region(scene, region, (200, 200, 200)), 30), region) > 0.9


def test_a_uniform_region_above_a_large_object_is_not_a_side_bar():
    camera, region = NoisyCamera(0), create_box_mask(22, 0, 50, WIDTH)
    scene = composite_region(create_texture(), ~region, (150, 170, 200))
    camera(scene, 25)
    assert compute_iou(camera(composite_region(scene, region, RED), 30), region) > 0.9


@pytest.mark.parametrize("contrast", [12, 25])
def test_a_low_contrast_object_stays_foreground_after_start_from(contrast):
    camera, scene, region = NoisyCamera(), create_texture(), create_box_mask(20, 30, 30, 30)
    camera.stream.start_from(camera.capture(scene))
    assert min(compute_iou(camera(scene + contrast * region), region) for _ in range(40)) > 0.9


@pytest.mark.parametrize(("image_noise", "video_noise"), [(0, 8), (8, 8), (20, 20)])
def test_noise_is_background_after_start_from(image_noise, video_noise):
    camera, scene = NoisyCamera(video_noise), create_texture()
    camera.stream.start_from(NoisyCamera(image_noise).capture(scene))
    assert max(compute_coverage(camera(scene)) for _ in range(20)) < 0.01


def test_start_from_works_when_scripted():
    camera, scene, region = NoisyCamera(), create_texture(), create_box_mask(20, 30, 30, 30)
    camera.stream = call_entry_point(SCRIPT_FUNCTION, camera.stream)
    camera.stream.start_from(camera.capture(scene))
    assert compute_iou(camera(scene + 12 * region), region) > 0.9


@pytest.mark.parametrize("setting", [{"threshold": 9.0}, {"shadows": False}])
def test_assigning_a_setting_equals_passing_it(setting):
    clip = torch.stack(
        [
            create_texture(),
            composite_region(create_texture(), create_box_mask(10, 20, 44, 44), 0.6 * create_texture()),
        ]
    )[None].byte()
    model = BandFusion()
    before = model(clip)[0]
    setattr(model, *next(iter(setting.items())))
    assert torch.equal(model(clip)[0], BandFusion(**setting)(clip)[0])
    assert not torch.equal(model(clip)[0], before)


def test_an_object_stays_foreground_through_a_light_switch():
    camera, scene, region = NoisyCamera(), create_texture(), create_box_mask(20, 30, 20, 20)
    camera(scene, 25)
    camera(composite_region(scene, region, RED), 10)
    assert compute_iou(camera(0.5 * composite_region(scene, region, RED), 10), region) > 0.8
    assert compute_coverage(camera(0.5 * scene, 2)) < 0.02


@pytest.mark.parametrize(
    "fill", [RED, (30, 30, 30), create_texture(seed=5, level=170)], ids=["red", "dark", "textured"]
)
def test_an_object_over_half_the_frame_stays_foreground(fill):
    camera, scene, region = NoisyCamera(), create_texture(), create_box_mask(0, 0, HEIGHT, 54)
    camera(scene, 25)
    assert compute_iou(camera(composite_region(scene, region, fill), 60), region) > 0.9


@pytest.mark.parametrize(
    ("settings", "frame_limit"), [pytest.param({}, 1500, marks=pytest.mark.slow), ({"absorb_after": 60}, 60)]
)
def test_a_stopped_object_is_absorbed_after_absorb_after_frames(settings, frame_limit):
    camera, scene, region = (
        NoisyCamera(**settings),
        create_texture()[:, :32, :40],
        create_box_mask(8, 12, 14, 14)[:, :32, :40],
    )
    camera(scene, 20)
    assert compute_iou(camera(composite_region(scene, region, RED), frame_limit), region) > 0.8
    assert not camera(composite_region(scene, region, RED), 3).any()
    assert not camera(scene, 60).any()


@pytest.mark.parametrize("fill", [RED, create_texture(seed=5, level=190)], ids=["uniform", "textured"])
@pytest.mark.parametrize(
    "region", [create_box_mask(20, 30, 16, 16), create_box_mask(0, 10, 60, 60)], ids=["small", "large"]
)
def test_the_ghost_of_a_first_frame_object_clears(region, fill):
    camera, scene = NoisyCamera(), create_texture()
    camera(composite_region(scene, region, fill), 30)
    assert compute_coverage(camera(scene)) > 0.02
    assert compute_coverage(camera(scene, 99)) < 0.001
    assert (255 * camera.stream.background() - scene).abs().mean() < 2


@pytest.mark.parametrize(("level", "noise"), [(0, 1), (2, 3), (5, 8)])
def test_near_black_noise_gives_an_empty_mask(level, noise):
    camera, scene = NoisyCamera(noise), torch.full((3, HEIGHT, WIDTH), float(level))
    assert not any(camera(scene).any() for _ in range(50))


@pytest.mark.parametrize("noise", [0, 2])
@pytest.mark.parametrize("corner", [20, 21])
@pytest.mark.parametrize("fill", [RED, (50,), (170,)], ids=["red", "dark", "bright"])
def test_a_6x6_object_is_detected(fill, corner, noise):
    camera, scene, region = (
        NoisyCamera(noise),
        create_texture(contrast=10, channels=len(fill)),
        create_box_mask(corner, corner, 6, 6),
    )
    camera(scene, 20)
    assert compute_iou(camera(composite_region(scene, region, fill)), region) > 0.5


@pytest.mark.parametrize("noise", [0, 2])
@pytest.mark.parametrize("contrast", [0, 15])
@pytest.mark.parametrize("channels", [1, 3])
def test_a_dark_object_in_grey_video_is_not_a_shadow(channels, contrast, noise):
    scene = create_texture(level=140, contrast=contrast, channels=1).expand(channels, -1, -1)
    camera, region = NoisyCamera(noise), create_box_mask(20, 30, 30, 30)
    camera(scene, 20)
    assert compute_iou(camera(composite_region(scene, region, (85,)), 5), region) > 0.9


@pytest.mark.parametrize("shadows", [True, False])
def test_a_shadow_on_texture_is_excluded(shadows):
    camera, scene, region = (
        NoisyCamera(shadows=shadows),
        create_texture(level=150, contrast=30),
        create_box_mask(10, 20, 44, 44),
    )
    camera(scene, 20)
    iou = compute_iou(camera(torch.where(region, 0.6 * scene, scene)), region)
    assert iou < 0.3 if shadows else iou > 0.8


def test_camera_shake_gives_few_false_positives():
    camera, scene, region = (
        NoisyCamera(),
        create_texture(cell_size=12, contrast=40, channels=1),
        create_box_mask(20, 30, 20, 20),
    )
    camera(scene, 30)
    shifted_scenes = [scene.roll((step % 5 - 2, step % 3 - 1), (1, 2)) for step in range(30)]
    assert max(compute_coverage(camera(shifted_scene)) for shifted_scene in shifted_scenes) < 0.05
    assert compute_iou(camera(composite_region(shifted_scenes[1], region, (250,))), region) > 0.6


def test_foliage_that_starts_to_move_is_learned():
    foliage = 40 + 160 * (create_texture(cell_size=8, channels=1) > 110).float()
    camera, region = NoisyCamera(), create_box_mask(0, 0, HEIGHT, 32)
    camera(foliage, 40)
    coverages = [
        compute_coverage(camera(composite_region(foliage, region, foliage.roll(step % 6, 2))))
        for step in range(200)
    ]
    assert max(coverages[:6]) > 0.02
    assert max(coverages[-12:]) < 0.01


def test_both_objects_of_the_demo_scene_are_detected():
    frames, truths = map(torch.stack, zip(*demo_scene(90, 120, 160)))
    masks = Stream(BandFusion(), compile=False)(frames[None])[0]
    assert compute_coverage(masks[:30]) < 0.002
    assert compute_iou(masks[30:, :, :60], truths[30:, :, :60]) > 0.7
    assert compute_iou(masks[30:, :, 60:], truths[30:, :, 60:]) > 0.85


def test_grey_scores_as_its_rgb_copy():
    frames = torch.stack([frame[1:2] for frame, _ in demo_scene(30, 48, 64)])[None]
    grey, copy = (BandFusion()(clip)[0] for clip in (frames, frames.expand(-1, -1, 3, -1, -1)))
    assert compute_coverage((grey > 0) == (copy > 0)) > 0.999


@pytest.mark.parametrize("setting", ["threshold", "history", "absorb_after", "ghost_after"])
def test_settings_must_be_positive(setting):
    with pytest.raises(ValueError, match=setting):
        BandFusion(**{setting: 0})
