"""Train timm's resnet50 on digits under Lightning's FSDPStrategy on two devices, and capture its embeddings.

    python train_with_fsdp.py --out runs/fsdp [--data mnist] [--epochs 3]

lightning_fsdp.ipynb walks through it.
"""

import argparse
import os
import sys
from pathlib import Path

import lightning
import timm
import torch
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.strategies import FSDPStrategy
from torch import Tensor, nn
from torch.distributed.fsdp import FullyShardedDataParallel
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

import explorer
from explorer.demo import Digits, load_digits
from explorer.lightning import ExplorerCallback


class ColorDigits(Dataset):
    """Three channels, ImageNet's normalization, and one-hot float labels."""

    def __init__(self, digits: Digits) -> None:
        self.digits = digits
        self.transform = transforms.Normalize(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))

    def __len__(self) -> int:
        return len(self.digits)

    def __getitem__(self, item: int) -> tuple[Tensor, Tensor]:
        image, label = self.digits[item]
        return self.transform(image.expand(3, -1, -1)), torch.eye(10)[label]


class DigitData(lightning.LightningDataModule):
    def __init__(self, digits: Digits) -> None:
        super().__init__()
        self.digits = digits

    def train_dataloader(self) -> DataLoader:
        return DataLoader(ColorDigits(self.digits.subset(~self.digits.held_out)), batch_size=64, shuffle=True)

    def val_dataloader(self) -> DataLoader:
        return DataLoader(ColorDigits(self.digits.subset(self.digits.held_out)), batch_size=64)


class Classifier(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.model = timm.create_model("resnet50", num_classes=10, in_chans=3, drop_rate=0.3)

    def forward(self, images: Tensor) -> Tensor:
        return self.model(images)

    def training_step(self, batch: list[Tensor], index: int) -> Tensor:
        return nn.functional.binary_cross_entropy_with_logits(self(batch[0]), batch[1])

    def validation_step(self, batch: list[Tensor], index: int) -> None:
        self.log("accuracy", (self(batch[0]).argmax(1) == batch[1].argmax(1)).float().mean(), sync_dist=True)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.2, momentum=0.8)


def embed_by_hand(module: Classifier, images: Tensor) -> Tensor:
    """The obvious way, which fails under FSDP: `module` is inside the wrapper that gathers its weights."""
    embeddings = []
    with torch.no_grad(), module.model.global_pool.register_forward_hook(lambda *call: embeddings.append(call[2])):
        module.eval()(images)
    return embeddings[0]


class ForTheNotebook(lightning.Callback):
    """Keeps the gathered weights to check against, and shows how the obvious way fails."""

    def on_train_end(self, trainer: lightning.Trainer, module: Classifier) -> None:
        state = explorer.gather_state_dict(trainer.strategy.model)
        if trainer.is_global_zero:
            torch.save(state, Path(trainer.default_root_dir, "gathered.pt"))

    def on_fit_end(self, trainer: lightning.Trainer, module: Classifier) -> None:
        try:
            embed_by_hand(module, next(iter(trainer.datamodule.val_dataloader()))[0])
        except RuntimeError as error:
            module.print(f"By hand, in on_fit_end: RuntimeError: {error}")


class CpuFSDPStrategy(FSDPStrategy):
    """The stock class demands GPUs."""

    def _setup_model(self, model: nn.Module) -> nn.Module:
        options = {"device_id": torch.device("cpu"), "sharding_strategy": self.sharding_strategy, **self.kwargs}
        return super()._setup_model(FullyShardedDataParallel(model, **options))


def make_trainer(out: Path, callbacks: list[lightning.Callback], **options: object) -> lightning.Trainer:
    gpus = torch.cuda.device_count() >= 2
    strategy = (FSDPStrategy if gpus else CpuFSDPStrategy)(
        sharding_strategy="FULL_SHARD", activation_checkpointing_policy={nn.Linear, nn.Conv2d}
    )
    return lightning.Trainer(
        accelerator="cuda" if gpus else "cpu",
        devices=2,
        strategy=strategy,
        callbacks=callbacks,
        default_root_dir=out,
        logger=TensorBoardLogger(out, name="logs", version=0),
        enable_checkpointing=False,
        enable_model_summary=False,
        enable_progress_bar=sys.stdout.isatty(),
        num_sanity_val_steps=0,
        log_every_n_steps=1,
        **options,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--out", type=Path, default=Path("runs/fsdp"))
    parser.add_argument("--data", default="digits", help="digits, mnist, fashion-mnist or a folder of IDX files")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--steps", type=int, default=-1, help="stop after this many")
    arguments = parser.parse_args()
    if sys.platform == "linux":
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")  # Both ranks are on this machine.

    lightning.seed_everything(0)
    callbacks = [ExplorerCallback(layers=["global_pool"]), ForTheNotebook()]
    trainer = make_trainer(arguments.out, callbacks, max_epochs=arguments.epochs, max_steps=arguments.steps)
    trainer.fit(Classifier(), DigitData(load_digits(arguments.data)))


if __name__ == "__main__":
    main()
