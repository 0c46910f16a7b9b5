import pytest
import torch
from torch.nn.functional import avg_pool2d

from tests.model_factories import create_clips, create_conv_weights
from torchbgs import GMM, ConvRefined, Stream
from torchbgs.functional.frames import to_grey
from torchbgs.io.images import read_image


def test_paper_selects_the_published_channels_on_canoe(data):
    model = ConvRefined.paper(GMM())
    first = min(next(data.glob("cdnet/*/canoe/input")).iterdir())
    assert model(read_image(first)[None])[1]["chosen"].tolist() == [[31, 25]]


@pytest.mark.parametrize("metric", ["psnr", "ssim"])
def test_the_folded_kernel_equals_convolution_then_gate(metric):
    model, video = ConvRefined.paper(GMM(), create_conv_weights(), metric=metric), create_clips().float()
    _, state = model(video[:, 0] / 255)
    _, chosen = model.gate(model.conv(video[:, 0] / 255), to_grey(video[:, 0]) / 255)
    merged, _ = model.gate(model.conv(video[:, -1] / 255), to_grey(video[:, -1]) / 255, chosen)
    assert torch.equal(state["chosen"], chosen)
    torch.testing.assert_close(model.refine(video[:, -1], state), 255 * merged, atol=0.51, rtol=0)


def test_with_enough_features_the_fit_is_the_smoothed_frame():
    model, video = ConvRefined(GMM(), create_conv_weights(), k=40), create_clips()
    refined = model.refine(video[:, -1].float(), model(video[:, 0])[1])
    torch.testing.assert_close(
        refined[..., 1:-1, 1:-1], avg_pool2d(video[:, -1].float(), 3, 1), atol=0.6, rtol=0
    )


def test_objects_are_detected_after_a_black_first_frame():
    video = create_clips()
    video[:, :12] = 0
    assert (ConvRefined(GMM(), create_conv_weights())(video)[0][:, 12] > 0).float().mean() > 0.99


def test_a_saved_stream_needs_no_weights_file(tmp_path):
    weights = tmp_path / "vgg.pth"
    torch.save(dict(zip(["features.0.weight", "features.0.bias"], create_conv_weights())), weights)
    stream = Stream(ConvRefined(ConvRefined.paper(GMM(), weights), weights))
    stream.save(tmp_path / "stream")
    weights.unlink()
    assert torch.equal(Stream.load(tmp_path / "stream")(create_clips()), stream(create_clips()))
