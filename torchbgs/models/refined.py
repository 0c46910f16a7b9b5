"""VGG16's first layer in front of any model, for water and foliage."""

from typing import Any

import torch
from torch import Tensor

from torchbgs.features.conv import Conv1_1, Weights, convolve_per_image
from torchbgs.features.fitting import fit_smoothing
from torchbgs.features.gate import PSNRGate
from torchbgs.functional.frames import round_straight_through, to_grey
from torchbgs.functional.psnr import normalize_min_max
from torchbgs.models.base import BackgroundModel, State, update_running_background
from torchbgs.utils.settings import STRUCTURAL_FLAG, Delegate


class ConvRefined(BackgroundModel):
    """Feed `model` a linear combination of conv1_1 features instead of the frame.

    A stream's first frame selects the features, which are kept in `state["chosen"]` and folded into one
    3x3 convolution.

    Args:
        model: any background model.
        weights: as for `Conv1_1`.
        fitted: fit a fixed combination for each colour channel. False is the published method, which sums
            the best channels into one grey image and normalises its range in every frame.
        k, metric: as for `PSNRGate`. "ssim" needs `fitted=False`.
        bgr: as for `Conv1_1`.

    Raises:
        TypeError: if `model` is not a `BackgroundModel`.
        ValueError: if a setting is out of range, or `weights` is invalid.
        FileNotFoundError: if `weights` is a path that does not exist.
    """

    SETTINGS = {
        "fitted": STRUCTURAL_FLAG,
        "k": Delegate("gate"),
        "metric": Delegate("gate"),
    }

    def __init__(
        self,
        model: BackgroundModel,
        weights: Weights = "huggingface",
        fitted: bool = True,
        k: int = 2,
        metric: str = "psnr",
        bgr: bool = False,
    ) -> None:
        if not isinstance(model, BackgroundModel):
            raise TypeError(f"model must be a BackgroundModel such as torchbgs.GMM(), got {model!r}.")
        super().__init__()
        STRUCTURAL_FLAG.convert(self, "bgr", bgr)
        if fitted and metric != "psnr":
            raise ValueError(f"metric must be 'psnr' if fitted=True, got {metric!r}. Use ConvRefined.paper.")
        self.model = model
        self.gate = PSNRGate(k, metric)
        self.conv = Conv1_1(weights, bgr)
        self.fitted = fitted
        self.min_area = model.min_area

    @classmethod
    def paper(
        cls, model: BackgroundModel, weights: Weights = "torchvision", k: int = 2, metric: str = "psnr"
    ) -> "ConvRefined":
        """Create the published method.

        Args:
            model, k, metric: as for the constructor.
            weights: as for `Conv1_1`. A file must hold the Oxford layer, for BGR input.

        Returns:
            A model with `fitted=False`.

        Raises:
            TypeError, ValueError, FileNotFoundError: as for the constructor.
        """
        return cls(model, weights, fitted=False, k=k, metric=metric, bgr=True)

    def initial_state(self, frame: Tensor) -> State:
        if self.fitted:
            chosen, kernel, bias = fit_smoothing(frame, self.conv.get_filters(frame.shape[1]), self.gate.k)
        else:
            chosen, kernel, bias = self.rank(frame)
        state = {"chosen": chosen, "kernel": kernel, "bias": bias}
        state.update(add_model_prefix(self.model.initial_state(self.refine(frame, state))))
        if not self.fitted:
            state["background"] = frame
        return state

    def rank(self, frame: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Select channels by their similarity to the grey frame (the paper's Algorithm 1).

        Args:
            frame: float (B,C,H,W), in levels from 0 to 255.

        Returns:
            The channel indices (B,k), and their sum as a kernel (B,1,C,3,3) and a bias (B,1).
        """
        filters, grey = self.conv.get_filters(frame.shape[1]).float() / 255, to_grey(frame) / 255
        zero_bias = torch.zeros(1, 4, device=frame.device)
        # Four at a time, because all 64 maps of a 4K frame need 2 GB. Normalisation cancels any bias.
        similarities = [
            self.gate.likeness(convolve_per_image(frame, chunk[None], zero_bias[:, : chunk.shape[0]]), grey)
            for chunk in filters.split(4)
        ]
        chosen = self.gate.select_channels(torch.cat(similarities, 1))
        return (
            chosen,
            filters[chosen].sum(1, keepdim=True),
            self.conv.bias.float()[chosen].sum(1, keepdim=True),
        )

    def refine(self, frame: Tensor, state: State) -> Tensor:
        """Compute the wrapped model's input.

        Args:
            frame: float (B,C,H,W), in levels from 0 to 255.
            state: holds the "kernel" and the "bias" that the first frame selected.

        Returns:
            An image in integer levels from 0 to 255: (B,C,H,W) if `fitted`, else (B,1,H,W).
        """
        combined = convolve_per_image(frame, state["kernel"], state["bias"])
        return round_straight_through(
            combined.clamp(0, 255) if self.fitted else 255 * normalize_min_max(combined)
        )

    def step(self, frame: Tensor, state: State, rate: Tensor) -> tuple[Tensor, State]:
        score, inner_changes = self.model.step(self.refine(frame, state), get_inner_state(state), rate)
        changes = add_model_prefix(inner_changes)
        if not self.fitted:
            changes["background"] = update_running_background(state["background"], frame, score, rate)
        return score, changes

    def background(self, state: State) -> Tensor:
        return self.model.background(get_inner_state(state)) if self.fitted else state["background"]

    def settle(self, state: State) -> State:
        changes = self.model.settle(get_inner_state(state))
        age = changes.pop("age")
        changes = add_model_prefix(changes)
        changes["age"] = age
        return changes

    def tunable(self) -> list[str]:
        return [f"model.{name}" for name in self.model.tunable()]

    def get_memory_layouts(self) -> dict[str, list[int]]:
        return {f"model.{name}": order for name, order in self.model.get_memory_layouts().items()}

    def settings(self) -> dict[str, Any]:
        # The values, not their source, so that a saved file is self-contained.
        weights = [self.conv.weight.tolist(), self.conv.bias.tolist()]
        return {"model": self.model, "weights": weights, **super().settings()}


def add_model_prefix(state: State) -> State:
    return {"model." + name: tensor for name, tensor in state.items()}


def get_inner_state(state: State) -> State:
    """Return the wrapped model's state, for frames with the refined image's channels."""
    inner_state = {
        "age": state["age"],
        "rows": state["rows"][:, : state["bias"].shape[1]],
        "columns": state["columns"],
    }
    for name, tensor in state.items():
        if name.startswith("model."):
            inner_state[name[len("model.") :]] = tensor
    return inner_state
