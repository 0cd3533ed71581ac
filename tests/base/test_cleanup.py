"""Ctrl-C may come at any moment, also while things are being put back."""

import random
import sys

import numpy as np
import pytest
import torch
from torch import nn

from explorer import Session
from explorer.base.cleanup import Cleanup
from explorer.data.batch import Batch
from explorer.recording.runner import Runner
from tests.models import vectors

X, _ = vectors()


def state(model):
    modes = [(m.training, len(m._forward_hooks), len(m._forward_pre_hooks)) for m in model.modules()]
    numpy = np.random.get_state()
    generators = random.getstate(), numpy[1].tolist(), numpy[2], torch.get_rng_state().tolist()
    return modes, generators, torch.is_grad_enabled(), [buffer.tolist() for buffer in model.buffers()]


class Counting(nn.Linear):
    def forward(self, x):
        self.seen += 1
        return super().forward(x)


def training_model():
    model = nn.Sequential(Counting(6, 4), nn.Dropout(), nn.Dropout().eval())
    model[0].register_buffer("seen", torch.zeros(()))
    return model


def test_an_interrupt_at_any_call_of_the_clean_up_leaves_everything_restored():
    model = training_model()
    before, runner = state(model), Runner(model)
    for moment in range(1000):
        calls = 0

        def interrupt(frame, event, argument, moment=moment):
            nonlocal calls
            if frame.f_code is not Cleanup.__exit__.__code__ and (calls := calls + 1) > moment:
                raise KeyboardInterrupt  # Which also ends the tracing.

        tracer = sys.gettrace()
        try:
            with runner.evaluating():
                runner.run(Batch(0, np.arange(len(X)), X))
                sys.settrace(interrupt)
        except KeyboardInterrupt:
            assert state(model) == before, f"at call {moment}"
        else:
            break
        finally:
            sys.settrace(tracer)
    assert 20 < moment < 999


def test_a_train_method_that_is_interrupted_every_time_still_leaves_the_flags_restored():
    class Stubborn(nn.Sequential):
        def train(self, mode=True):
            if mode:
                raise KeyboardInterrupt
            return super().train(mode)

    model = Stubborn(training_model())
    before = state(model)
    with pytest.raises(KeyboardInterrupt):
        Session(model, X)
    assert state(model) == before
