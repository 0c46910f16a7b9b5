"""Up to three channels in one int32 word, ten bits each, so that one operation processes them all."""

from torch import Tensor


def quantize_channels(frame: Tensor) -> list[Tensor]:
    """Return the channels of (B,C,H,W) as int32 planes, rounded and clamped to [0, 255]."""
    return list(frame.detach().round().int().clamp(0, 255).split(1, 1))


def pack_channels(channels: list[Tensor]) -> Tensor:
    """Return one word for int32 `channels` in [0, 1023].

    >>> import torch
    >>> unpack_channels(pack_channels(list(torch.tensor([7, 1023, 0], dtype=torch.int32))), 3)[1].item()
    1023
    """
    word = channels[0]
    for index in range(1, len(channels)):
        word = word | (channels[index] << 10 * index)
    return word


def unpack_channels(word: Tensor, channel_count: int) -> list[Tensor]:
    """Invert `pack_channels`. `channel_count` is 1 or 3."""
    return [word] if channel_count == 1 else [word & 1023, (word >> 10) & 1023, word >> 20]


def pack_constant(value: int) -> int:
    """Return the word that has `value` in all three channels."""
    return value * 0x100401


def count_bits(first: Tensor, second: Tensor) -> Tensor:
    """Return the packed number of set bits, per channel, in two words whose channels are below 256."""
    nibbles = count_nibble_bits(first) + count_nibble_bits(second)
    return (nibbles & pack_constant(0x0F)) + ((nibbles >> 4) & pack_constant(0x0F))


def count_nibble_bits(word: Tensor) -> Tensor:
    """Replace both nibbles of each channel of `word` by their number of set bits."""
    pairs = word - ((word >> 1) & pack_constant(0x55))
    return (pairs & pack_constant(0x33)) + ((pairs >> 2) & pack_constant(0x33))
