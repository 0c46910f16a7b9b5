"""Every model, and the small inputs that tests give them."""

import torch

import torchbgs


def create_conv_weights():
    """Seeded filters instead of VGG16's."""
    generator = torch.Generator().manual_seed(0)
    with torch.device("cpu"):
        smooth = torch.randn(64, 3, 1, 1, generator=generator) / 9
        return smooth + 0.02 * torch.randn(64, 3, 3, 3, generator=generator), torch.zeros(64)


MODEL_FACTORIES = {
    "fusion_net": lambda: torchbgs.FusionNet(),
    "kde": lambda: torchbgs.KDE(),
    "lobster": lambda: torchbgs.LOBSTER(),
    "pbas": lambda: torchbgs.PBAS(),
    "subsense": lambda: torchbgs.SuBSENSE(),
    "vibe": lambda: torchbgs.ViBe(),
    "band_fusion": lambda: torchbgs.BandFusion(),
    "fwfc": lambda: torchbgs.FWFC(),
    "fwfc_paper": lambda: torchbgs.FWFC.paper(),
    "grimson": lambda: torchbgs.GrimsonGMM(),
    "fitted": lambda: torchbgs.ConvRefined(torchbgs.GMM(), create_conv_weights()),
    "paper": lambda: torchbgs.ConvRefined.paper(torchbgs.GrimsonGMM(), create_conv_weights()),
    "gmm": lambda: torchbgs.GMM(),
    "gmm_shadows": lambda: torchbgs.GMM(shadows=True, modes=3),
}


class RunningMean(torchbgs.BackgroundModel):
    """A user's model, as in the manual."""

    def __init__(self, threshold=20.0):
        super().__init__()
        self.threshold = threshold

    def initial_state(self, frame):
        return {"mean": frame}

    def step(self, frame, state, rate):
        change = frame - state["mean"]
        return change.abs().amax(1, keepdim=True) - self.threshold, {
            "mean": state["mean"] + 0.05 * rate * change
        }


def create_clips(batch=2, frames=24, channels=3, height=37, width=45, seed=0):
    """uint8 (B,T,C,H,W): a textured, noisy scene that a coloured square enters half way through."""
    with torch.device("cpu"):
        video = draw_clips(batch, frames, channels, height, width, torch.Generator().manual_seed(seed))
    return video.to(torch.get_default_device())


def draw_clips(batch, frames, channels, height, width, generator):
    coarse = 50 + 60 * torch.rand(batch, channels, 5, 6, generator=generator)
    scene = torch.nn.functional.interpolate(coarse, (height, width), mode="bilinear")
    video = scene[:, None] + 2 * torch.randn(batch, frames, channels, height, width, generator=generator)
    colour = torch.tensor([245.0, 235.0, 150.0, 200.0, 220.0])[:channels, None, None]
    for step, frame in enumerate(video.unbind(1)[frames // 2 :]):
        left = 2 * step % width
        frame[..., height // 4 : 3 * height // 4 + 1, left : left + width // 3 + 1] = colour
    return video.round().clamp(0, 255).to(torch.uint8)


def compute_agreement(actual, expected):
    assert actual.shape == expected.shape
    return (actual == expected).float().mean().item()


def are_states_equal(actual, expected):
    return actual.keys() == expected.keys() and all(
        torch.equal(actual[name], expected[name]) for name in actual
    )
