"""Thumbnails of a batch of large pictures, all at once and on any device."""

import torch
from torch import Tensor

from explorer.data.thumbnails import ThumbnailMaker

_IN_CACHE = 1 << 19
"""How many values a CPU takes at a time."""


def can_shrink(maker: ThumbnailMaker, pictures: object) -> bool:
    """Whether they are a tensor of (items, channels, height, width), larger than the tiles and in their proportions."""
    if maker.bars or type(pictures) is not Tensor or pictures.ndim != 4 or pictures.shape[1] != maker.shape[2]:
        return False
    size = pictures.shape[2], pictures.shape[3]
    return size[0] > maker.shape[0] and maker.size_in_tile(size) == maker.shape[:2]


def shrink(maker: ThumbnailMaker, pictures: Tensor) -> Tensor:
    """What `maker.paint` gives, to within rounding, on the pictures' device."""
    gain = 255 / (maker.white - maker.black)
    scale, shift = (torch.tensor(each).to(pictures.device).view(-1, 1, 1) for each in (gain, 0.5 - maker.black * gain))
    on_cpu, parts = pictures.device.type == "cpu", []
    for part in pictures.detach().split(max(1, _IN_CACHE // pictures[0].numel()) if on_cpu else len(pictures)):
        levels = (part.float() * scale).add_(shift).nan_to_num_(0).clamp_(0, 255)
        # Only a CPU resizes bytes, and it does so twice as fast as floats. It converts faster through int32.
        levels = levels.int().byte() if on_cpu else levels.floor_()
        small = torch.nn.functional.interpolate(levels, maker.shape[:2], mode="bilinear", antialias=True)
        parts.append((small if on_cpu else small.round_().byte()).permute(0, 2, 3, 1))
    return torch.cat(parts).contiguous()
