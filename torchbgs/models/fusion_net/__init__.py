"""FusionNet: running statistics on a grid of cells, and a small U-Net that segments them."""

from pathlib import Path

from safetensors.torch import load_file
from torch import Tensor

from torchbgs.functional.cells import (
    count_cells,
    get_cell_size,
    pool_cells,
    upsample_along_edges,
    upsample_cells,
)
from torchbgs.models.base import BackgroundModel, State, get_frame_shape
from torchbgs.models.fusion_net.network import UNet
from torchbgs.models.fusion_net.statistics import (
    compute_features,
    create_clean_match_count,
    create_statistics,
    is_blank,
    replace_blank_background,
    rgb_to_ycbcr,
    update_statistics,
    ycbcr_to_rgb,
)
from torchbgs.utils.settings import Setting

WEIGHTS_PATH = Path(__file__).with_name("weights.safetensors")


class FusionNet(BackgroundModel):
    """The default model. A pretrained network decides the mask and the background's learning rate.

    Args:
        threshold: an offset on the network's logit. Higher finds less.
        cell_size: the side of a cell in pixels. None chooses 1 to 8 from the frame size.

    Raises:
        ValueError: if an argument is out of range.
    """

    SETTINGS = {
        "threshold": Setting(float, -10, 10),
        "cell_size": Setting(int, 1, 64, optional=True, structural=True),
    }
    compile_per_size = True
    min_area = 6

    cell_size: int | None

    def __init__(self, threshold: float = -0.3, cell_size: int | None = None) -> None:
        super().__init__()
        self.threshold = threshold
        self.cell_size = cell_size
        self.network = UNet()
        self.network.load_state_dict(load_file(WEIGHTS_PATH))

    def tunable(self) -> list[str]:
        return list(self.state_dict())

    def resolve_cell_size(self, height: int, width: int) -> int:
        cell_size = self.cell_size
        return get_cell_size(height, width) if cell_size is None else cell_size

    def initial_state(self, frame: Tensor) -> State:
        height, width = frame.shape[2], frame.shape[3]
        side = self.resolve_cell_size(height, width)
        rows, columns = count_cells(height, side), count_cells(width, side)
        return create_statistics(rgb_to_ycbcr(pool_cells(frame, side, rows, columns)))

    def settle(self, state: State) -> State:
        return {"age": state["age"], "match_count": create_clean_match_count(state["match_count"])}

    def step(self, frame: Tensor, state: State, rate: Tensor) -> tuple[Tensor, State]:
        height, width = frame.shape[2], frame.shape[3]
        side = self.resolve_cell_size(height, width)
        rows, columns = state["median"].shape[2], state["median"].shape[3]
        means = pool_cells(frame, side, rows, columns)
        cells = rgb_to_ycbcr(means)
        if rate.numel() > 1:  # a cell is held if any of its pixels is
            is_held = pool_cells(1 - rate.sign(), side, rows, columns).sign()
            rate = pool_cells(rate, side, rows, columns) * (1 - is_held)
        state = replace_blank_background(cells, state, rate)
        mask_logit, rate_logit = self.network(compute_features(cells, state))
        changes = update_statistics(cells, state, mask_logit, rate_logit, rate)
        # Interpolating the probability, and not the logit, places a boundary by the cells' coverage.
        score = 4 * ((mask_logit - self.threshold) / 2).tanh()
        # The network may take a blank frame, as from a starting camera, for an object that covers the lens.
        score = score.masked_fill(is_blank(cells), -4)
        green = frame.shape[1] // 2  # as a guide it is nearly luma, and costs no pass over the pixels
        return upsample_along_edges(
            score, means.narrow(1, green, 1), frame.narrow(1, green, 1), side
        ), changes

    def background(self, state: State) -> Tensor:
        _, channels, height, width = get_frame_shape(state)
        cells = state["background"][:, :1] if channels == 1 else ycbcr_to_rgb(state["background"])
        return upsample_cells(cells, self.resolve_cell_size(height, width), height, width)
