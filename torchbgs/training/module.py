"""Closed-loop training with replay: the network's own states are recorded, and trained on in random order."""

import copy
from typing import Any

import torch
from pytorch_lightning import LightningModule
from torch import Tensor, nn
from torch.utils.data import DataLoader

from torchbgs.models.fusion_net import FusionNet, statistics
from torchbgs.models.fusion_net.network import UNet
from torchbgs.training import losses
from torchbgs.training.assets import Assets
from torchbgs.training.data import Batch, SceneStreams
from torchbgs.training.replay import ReplayBuffer
from torchbgs.training.rollout import Targets, advance_streams, corrupt_background
from torchbgs.training.sampling import HEIGHT, WIDTH

AVERAGE_RATE = 0.002
STORED_FRACTION = 0.11
WARM_UP_STEPS = 200
LOG_INTERVAL = 1000


def create_trainable_layer(
    in_channels: int, out_channels: int, size: int, stride: int, relu: bool
) -> nn.Module:
    conv = nn.Conv2d(in_channels, out_channels, size, stride, size // 2, bias=not relu)
    return nn.Sequential(conv, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True)) if relu else conv


def fold_batch_norm(network: UNet) -> FusionNet:
    """Return a `FusionNet` that computes what the trainable `network` does in eval mode."""
    network, model = copy.deepcopy(network).cpu().eval(), FusionNet()
    for name, layer in model.network.named_modules():
        if hasattr(layer, "weight"):
            source: Any = network.get_submodule(name)
            conv = nn.utils.fuse_conv_bn_eval(source[0], source[1]) if layer.relu else source
            layer.load_state_dict(conv.state_dict())
    return model


class FusionNetTraining(LightningModule):
    """Trains `network`. Its moving `average` advances the streams, and gives the result.

    If `network` advanced them, its updates would correct errors in the scenes in progress that persist in use.

    Args:
        assets: the training data.
        checkpoint: the weights to continue from, or None. They are also the teacher, and fix batch norm's statistics.
        steps: optimiser steps, over which the learning rate changes linearly.
        learning_rate, final_learning_rate: at the start and at the end.
        distillation_weight: of the teacher's loss, which keeps what a short run has too few scenes to teach.
        checkpoint_fraction: the share of `checkpoint` in the result, which is their weighted mean with `average`.
        batch_size: examples in an optimiser step.
        stream_count: streams that each step advances by one frame.
        buffer_size: examples that the replay buffer holds, of 0.6 MB each.
        fill_steps: further steps at the start that only fill the buffer. With few scenes in it, the weights overfit.
        worker_count: processes that generate scenes, each with its own streams. 0 generates them in this one.
        seed: determines the scenes and the examples.
        compile: apply `torch.compile` to the rollout and the loss.
    """

    def __init__(
        self,
        assets: Assets,
        checkpoint: dict[str, Tensor] | None,
        *,
        steps: int,
        learning_rate: float,
        final_learning_rate: float,
        distillation_weight: float,
        checkpoint_fraction: float,
        batch_size: int,
        stream_count: int,
        buffer_size: int,
        fill_steps: int,
        worker_count: int,
        seed: int,
        compile: bool,
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.assets, self.worker_count, self.seed = assets, worker_count, seed
        self.batch_size, self.stream_count = batch_size, stream_count
        self.steps, self.fill_steps = steps, fill_steps
        self.learning_rates = learning_rate, final_learning_rate
        self.is_continued = checkpoint is not None
        self.loss_weights = [3, 0.6, 1, distillation_weight * self.is_continued]
        self.checkpoint_fraction = checkpoint_fraction * self.is_continued
        self.buffer = ReplayBuffer(buffer_size)
        self.network = UNet(create_trainable_layer).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        # Foreground is rare, and backgrounds change slowly.
        self.network.head.bias.data = torch.tensor([-2.0, -3.0])
        if checkpoint is not None:
            self.network.load_state_dict(checkpoint)
        self.average, self.teacher = (copy.deepcopy(self.network).requires_grad_(False) for _ in range(2))
        self.advance_streams = torch.compile(advance_streams, dynamic=False, disable=not compile)
        self.compute_losses = torch.compile(compute_losses, dynamic=False, disable=not compile)

    def train_dataloader(self) -> DataLoader[Batch]:
        dataset = SceneStreams(self.assets, self.stream_count, f"{self.seed}/{self.global_rank}")
        # Forked workers share the assets' memory.
        options: dict[str, Any] = {"prefetch_factor": 4, "multiprocessing_context": "fork"}
        options = options if self.worker_count else {}
        return DataLoader(dataset, None, num_workers=self.worker_count, pin_memory=self.on_gpu, **options)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.network.parameters(), betas=(0.9, 0.98), fused=True)

    def on_train_start(self) -> None:
        torch.manual_seed(self.seed * self.trainer.world_size + self.global_rank)
        # Plain attributes, because DDP would overwrite buffers with rank 0's.
        cells = torch.zeros(self.stream_count, 3, HEIGHT, WIDTH, device=self.device)
        self.states = [statistics.create_statistics(cells)] * max(self.worker_count, 1)
        self.loss_sums = torch.zeros(len(self.loss_weights), device=self.device)
        self.eval()
        self.network.train(not self.is_continued)

    def training_step(self, batch: Batch, batch_index: int) -> None:
        self.record_examples(batch)
        step = batch_index + 1 - self.fill_steps
        if step > 0:
            self.update_network(step)
            interpolate_weights(self.average, self.network, max(AVERAGE_RATE, 1 / step))
            if step % LOG_INTERVAL == 0:
                means = ", ".join(f"{value:.4f}" for value in (self.loss_sums / LOG_INTERVAL).tolist())
                self.print(f"step {step}: cross-entropy, dice, background, distillation = {means}")
                self.loss_sums.zero_()

    @torch.no_grad()
    def record_examples(self, batch: Batch) -> None:
        """Advance the batch's streams, and store some of their frames."""
        is_first, starts_clean, is_corrupted = batch.flags[..., None, None].split(1, 1)
        state = self.states[batch.worker_index]
        if is_corrupted.any():
            state = state | {"background": corrupt_background(state["background"], is_corrupted)}
        features, targets, self.states[batch.worker_index] = self.advance_streams(
            self.average, state, batch.frames, is_first, starts_clean
        )
        is_kept = torch.rand(len(features), device=self.device) < STORED_FRACTION
        is_kept[0] |= not self.buffer  # every rank needs an example for its first step
        if is_kept.any():
            features = features[is_kept]
            self.buffer.add_examples(features, *self.teacher(features), *(each[is_kept] for each in targets))

    def update_network(self, step: int) -> None:
        (optimizer,) = self.trainer.optimizers
        initial, final = self.learning_rates
        scheduled = initial + (final - initial) * step / self.steps
        optimizer.param_groups[0]["lr"] = min(step / WARM_UP_STEPS, 1) * scheduled
        optimizer.zero_grad()
        terms = self.compute_losses(self.network, *self.buffer.sample_batch(self.batch_size))
        self.manual_backward(terms @ terms.new_tensor(self.loss_weights))
        nn.utils.clip_grad_norm_(self.network.parameters(), 1)
        optimizer.step()
        self.loss_sums += terms.detach()

    def create_result(self) -> UNet:
        """Return the trained network. The checkpoint's share restores behaviour that training has weakened."""
        result = copy.deepcopy(self.average)
        interpolate_weights(result, self.teacher, self.checkpoint_fraction)
        return result


def interpolate_weights(network: UNet, target: UNet, fraction: float) -> None:
    """Move the weights of `network`, in place, by `fraction` of their distance to those of `target`."""
    for weight, target_weight in zip(network.state_dict().values(), target.state_dict().values()):
        if weight.is_floating_point():
            weight.lerp_(target_weight, fraction)


def compute_losses(
    network: UNet, features: Tensor, teacher_mask_logit: Tensor, teacher_rate_logit: Tensor, *planes: Tensor
) -> Tensor:
    """Return the cross-entropy, Dice, background and distillation losses of a batch from the replay buffer."""
    targets, (mask_logit, rate_logit) = Targets(*planes), network(features)
    teacher_logits = teacher_mask_logit, teacher_rate_logit
    return torch.stack(
        [
            losses.compute_cross_entropy(mask_logit, targets.label, targets.weight),
            losses.compute_dice_loss(mask_logit, targets.label, targets.weight),
            losses.compute_background_loss(rate_logit, targets),
            losses.compute_distillation_loss((mask_logit, rate_logit), teacher_logits),
        ]
    )
