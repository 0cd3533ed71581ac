"""A small timm ResNet, trained on digits under real FSDP on two CPU ranks.

digits = load_digits()
checkpoints = train(digits, "runs/digits")
explorer.Session(build_model(), digits, checkpoint=checkpoints)
"""

from explorer.demo.digits import Digits, load_digits
from explorer.demo.launch import train
from explorer.demo.model import build_model
from explorer.demo.pipeline import run

__all__ = ["Digits", "build_model", "load_digits", "run", "train"]
