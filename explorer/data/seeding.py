"""Making randomness repeat, without the user's own random state noticing."""

import random

import numpy as np
import torch

from explorer.base.cleanup import Cleanup


def seeded(seed: int, device: torch.device | None = None) -> Cleanup:
    """For `with`: seed the global generators of Python, NumPy, torch and `device`, and put them back afterward."""
    generators = [torch.default_generator]
    if device is not None and device.type == "cuda":
        torch.cuda.init()
        generators += torch.cuda.default_generators
    elif device is not None and device.type == "mps":
        generators.append(torch.mps._get_default_mps_generator())

    def seed_all(cleanup: Cleanup) -> None:
        cleanup.add(random.setstate, random.getstate())
        cleanup.add(np.random.set_state, np.random.get_state())
        random.seed(seed)
        np.random.seed(seed % 2**32)
        for generator in generators:
            cleanup.add(generator.set_state, generator.get_state())
            generator.manual_seed(seed)

    return Cleanup().start(seed_all)
