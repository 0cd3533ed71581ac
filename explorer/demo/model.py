"""The demo's network."""

from torch import nn


def build_model(classes: int = 10) -> nn.Module:
    """An untrained timm ResNet for grey images: four stages of one block, and 64 features at `global_pool`."""
    from timm.models.resnet import BasicBlock, ResNet

    return ResNet(
        BasicBlock,  # type: ignore[arg-type]
        layers=(1, 1, 1, 1),
        channels=(16, 32, 64, 64),
        # The usual stem has 64 channels, and would cost more than all the stages together.
        stem_type="deep",
        stem_width=8,
        in_chans=1,
        num_classes=classes,
    )
