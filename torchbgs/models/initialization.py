"""Estimates the background at the start of a video that is available in full, for any model to start from."""

import torch
from torch import Tensor, nn

from torchbgs.functional.cells import count_cells, get_cell_size, pool_cells, upsample_cells
from torchbgs.functional.frames import check_layout, check_tensor, to_levels
from torchbgs.functional.morphology import box_sum, dilate, erode
from torchbgs.models.fusion_net import FusionNet
from torchbgs.models.fusion_net.statistics import compute_gradients

MIN_SAMPLE_COUNT, MAX_SAMPLE_COUNT = 3, 64
# Shorter clips are too short for an object to rest and leave, or for the light to change.
MIN_TRACKED_COUNT = 20


def validate_initialization(initialization: str) -> None:
    if initialization not in ("estimate", "first_frame"):
        raise ValueError(f"initialization must be 'estimate' or 'first_frame', got {initialization!r}.")


def get_sample_stride(frame_count: int, max_count: int = MAX_SAMPLE_COUNT) -> int:
    return max((frame_count + max_count - 1) // max_count, 1)


@torch.no_grad()
def estimate_background(frames: Tensor) -> Tensor:
    """Estimate what the first frame would show without its moving objects, for `Stream.start_from`.

    Each cell takes the appearance that recurs most often, which works under moving crowds. FusionNet then
    processes the clip backwards from that estimate. That removes objects that rest for most of the clip, and
    follows changes of light and viewpoint back to the start.

    Args:
        frames: a clip (T,C,H,W) or clips (B,T,C,H,W). At most 64 evenly spaced frames are used.

    Returns:
        The background, float32 in [0, 1], (C,H,W) or (B,C,H,W). It carries no gradient.

    Raises:
        TypeError, ValueError: if `frames` is not a valid clip.
    """
    check_tensor(frames)
    check_layout(frames, any_channels=True)
    if frames.dim() == 4:
        return estimate_background(frames[None])[0]
    return BackgroundEstimator().to(frames.device).estimate_eagerly(frames.as_subclass(Tensor))


class BackgroundEstimator(nn.Module):
    """`estimate_background` for validated clips (B,T,C,H,W), as a module that scripts and exports."""

    def __init__(self) -> None:
        super().__init__()
        self.max_sample_count, self.min_tracked_count = MAX_SAMPLE_COUNT, MIN_TRACKED_COUNT
        self.tracker = FusionNet(cell_size=1)
        for module in self.tracker.modules():  # a network that holds an estimator keeps its state_dict keys
            for name, buffer in list(module.named_buffers(recurse=False)):
                module.register_buffer(name, buffer, persistent=False)

    def forward(self, clips: Tensor) -> Tensor:
        samples = clips.detach()[:, :: get_sample_stride(clips.shape[1], self.max_sample_count)]
        height, width = clips.shape[3], clips.shape[4]
        side = get_cell_size(height, width)
        rows, columns = count_cells(height, side), count_cells(width, side)
        cells = torch.stack(
            [pool_cells(to_levels(sample).float(), side, rows, columns) for sample in samples.unbind(1)], 1
        )
        target = find_mode(cells)
        if cells.shape[1] >= self.min_tracked_count and cells.shape[2] in [1, 3]:
            target = select_target(cells, target, self.track_backwards(cells, target))
            target = remove_later_views(cells, target)
        image = average_matching_samples(samples, cells, target, side)
        image += upsample_cells(target - pool_cells(image, side, rows, columns), side, height, width)
        return image.div_(255).clamp_(0, 1)

    @torch.jit.unused
    def estimate_eagerly(self, clips: Tensor) -> Tensor:
        """Call the module without autocast. A CPU takes one clip at a time, so that no rounding depends on B."""
        with torch.autocast(clips.device.type, enabled=False):
            return torch.cat([self(each) for each in clips.split(1 if clips.is_cpu else len(clips))])

    def track_backwards(self, cells: Tensor, background: Tensor) -> Tensor:
        """Return FusionNet's background after it has processed `cells` in reverse, starting from `background`."""
        _, state = self.tracker.start(background / 255)
        state.update(self.tracker.settle(state))
        # The very first frame is left out, because it is often black or damaged.
        for index in range(cells.shape[1] - 1, 0, -1):
            _, state = self.tracker.process_frame(cells[:, index] / 255, state)
        return self.tracker.background(state)


def compute_distances(cells: Tensor, reference: Tensor) -> Tensor:
    """Return the mean absolute difference (B,T,h,w) over channels and 3x3 cells, from (B,T,C,h,w) and (B,C,h,w)."""
    return box_sum((cells - reference[:, None]).abs_().mean(2), 3) / 9


def find_mode(cells: Tensor) -> Tensor:
    """Return each cell's mode (B,C,h,w) under a heavy-tailed kernel, which favours near-exact repetition."""
    densities = torch.zeros_like(cells[:, :, 0])
    for index in range(1, cells.shape[1]):
        kernels = (compute_distances(cells[:, :index], cells[:, index]) + 1).square().reciprocal()
        densities[:, :index] += kernels
        densities[:, index] += kernels.sum(1)
    # A plain occluder matches itself at any displacement, so a match on texture is stronger evidence.
    brightness = cells.mean(2)
    densities *= (dilate(brightness, 3) - erode(brightness, 3) + 4).sqrt()
    best = box_sum(densities, 5).argmax(1, keepdim=True)
    mode = cells.gather(1, best[:, :, None].expand_as(cells[:, :1]))[:, 0]
    weights = compute_match_weights(cells, mode)
    return (weights[:, :, None] * cells).sum(1)


def compute_match_weights(cells: Tensor, target: Tensor) -> Tensor:
    """Return weights (B,T,h,w), summing to 1 over T, for the samples that are nearest to `target`."""
    distances = dilate(compute_distances(cells, target), 3)
    return (-2 * distances / (distances.amin(1, keepdim=True) + 0.5)).softmax(1)


def compute_support_error(cells: Tensor, candidate: Tensor) -> Tensor:
    """Return the local mean (B,1,h,w) of the distance from `candidate` to its fifth nearest sample."""
    distances = compute_distances(cells, candidate).topk(5, 1, largest=False)[0][:, 4:]
    return box_sum(distances, 5) / 25


def select_target(cells: Tensor, mode: Tensor, tracked: Tensor) -> Tensor:
    """Return `tracked`, but `mode` where `tracked` shows a passing occluder or a blend, which does not recur."""
    mode_error, tracked_error = compute_support_error(cells, mode), compute_support_error(cells, tracked)
    return mode.lerp(tracked, (3 * (2.2 * mode_error + 1.1) / (tracked_error + 1e-3) - 2.5).clamp(0, 1))


def remove_later_views(cells: Tensor, target: Tensor) -> Tensor:
    """Return `target`, rebuilt from the samples before a camera displacement, if the last five follow one.

    The tracker takes scenery that the displacement reveals for objects, and keeps the later view under them.
    """
    # Gradients correlate within one view at any exposure. The clamp keeps high-contrast objects from dominating.
    luma = torch.cat([target[:, None], cells], 1).mean(2)
    edges = torch.cat([each.flatten(2) for each in compute_gradients(luma)], 2).clamp(-8, 8)
    edges = edges / (edges.square().sum(2, keepdim=True) + 1).sqrt()
    correlations = (edges[:, 1:] * edges[:, :1]).sum(2)
    is_matching = (correlations >= 0.7 * correlations.amax(1, keepdim=True).clamp(min=0)).to(cells.dtype)
    is_later = (is_matching.flip(1).cumsum(1).flip(1) == 0)[:, :, None, None, None]
    # No level is near the fill value, so those samples get no weight.
    weights = compute_match_weights(cells.masked_fill(is_later, 1e4), target)
    return torch.where(is_later[:, -5], (weights[:, :, None] * cells).sum(1), target)


def average_matching_samples(samples: Tensor, cells: Tensor, target: Tensor, cell_size: int) -> Tensor:
    """Return the full-resolution mean of the samples whose `cells` match `target`."""
    image = torch.zeros_like(samples[:, 0], dtype=torch.float32, memory_format=torch.contiguous_format)
    for sample, weight in zip(samples.unbind(1), compute_match_weights(cells, target).split(1, 1)):
        image.addcmul_(
            to_levels(sample).float(), upsample_cells(weight, cell_size, image.shape[2], image.shape[3])
        )
    return image
