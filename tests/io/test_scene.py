import torch

from torchbgs.io.scene import demo_scene


def generate_scene(seed):
    return [torch.stack(part) for part in zip(*demo_scene(12, 60, 80, seed))]


def test_seeded():
    assert torch.equal(generate_scene(0)[0], generate_scene(0)[0])
    assert not torch.equal(generate_scene(0)[0], generate_scene(1)[0])


def test_starts_empty_then_shows_a_salient_and_a_camouflaged_object():
    frames, masks = generate_scene(0)
    assert not masks[:4].any()
    change = (frames[10].float() - frames[0]).abs().mean(0)
    animal, boat = change[:30][masks[10, 0, :30]], change[30:][masks[10, 0, 30:]]
    assert animal.mean() < 8 < 60 < boat.mean()
