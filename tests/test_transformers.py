"""The callback for transformers' Trainer, against a plain model that runs each saved checkpoint."""

import datasets
import numpy as np
import pytest
import torch
import torch.distributed as dist
import transformers as hf
from numpy.testing import assert_allclose
from peft import LoraConfig, get_peft_model
from torch.testing import assert_close

from explorer import ExplorerError, Session, gather_state_dict
from explorer.transformers import ExplorerCallback
from tests.demo.pages import page_data
from tests.ranks import run_ranks
from tests.recording.distributed.models import needs_fsdp2
from tests.recording.text_models import alone, bert, make_texts, make_tokenizer

TEXTS, LABELS = make_texts(13), [0, 1] * 6 + [0]


def classifier(lora=False):
    model = bert(hf.BertForSequenceClassification, id2label={0: "no", 1: "yes"}, label2id={"no": 0, "yes": 1})
    return get_peft_model(model, LoraConfig(task_type="SEQ_CLS", r=2)) if lora else model


def tokenized(texts, labels):
    return datasets.Dataset.from_dict({**make_tokenizer()(texts), "label": labels})


class Weights(hf.TrainerCallback):
    """The weights at the end of each epoch."""

    def __init__(self):
        self.epochs = []

    def on_epoch_end(self, args, state, control, model, **others):
        self.epochs.append(gather_state_dict(model))


def make_trainer(folder, *callbacks, lora=False, evaluation=None, **options):
    quiet = {"disable_tqdm": True, "report_to": [], "save_strategy": "no", "use_cpu": True, "logging_strategy": "no"}
    sizes = {"num_train_epochs": 2, "per_device_train_batch_size": 4, "per_device_eval_batch_size": 4}
    return hf.Trainer(
        classifier(lora),
        hf.TrainingArguments(str(folder), learning_rate=1e-2, **quiet | sizes | options),
        train_dataset=tokenized(make_texts(16, seed=1), [0, 1] * 8),
        eval_dataset=tokenized(TEXTS, LABELS) if evaluation is None else evaluation or None,
        processing_class=make_tokenizer(pad_token="[PAD]"),
        callbacks=list(callbacks),
    )


def train(folder, *callbacks, fsdp=0, **options):
    trainer = make_trainer(folder, *callbacks, weights := Weights(), **options)
    if fsdp:
        shard_on_the_cpu(trainer, fsdp)
    trainer.train()
    return weights.epochs


def shard_on_the_cpu(trainer, version):
    """accelerate turns FSDP on for GPUs only. Once it is on, it and the Trainer run as they do there."""
    from accelerate import FullyShardedDataParallelPlugin
    from accelerate.utils import DistributedType

    plugin = FullyShardedDataParallelPlugin(
        fsdp_version=version,
        auto_wrap_policy="transformer_based_wrap",
        transformer_cls_names_to_wrap=["BertLayer"],
        **({"use_orig_params": True, "sync_module_states": False} if version == 1 else {}),
    )
    state = trainer.accelerator.state
    state.fsdp_plugin, state.distributed_type, trainer.is_fsdp_enabled = plugin, DistributedType.FSDP, True
    state.device = torch.device("cpu")  # FSDP1 does not take "cpu:0".


def assert_rows(session, state, lora=False):
    model = classifier(lora).eval()
    model.load_state_dict(state)
    expected = alone(lambda ids: model(input_ids=ids).logits[0], make_tokenizer(), TEXTS)
    assert_allclose(session.activations("classifier"), expected, atol=1e-5)


def with_and_without(folder, **options):
    captured = train(folder, ExplorerCallback(every_n_epochs=1), **options)
    if dist.is_initialized():
        from accelerate.state import AcceleratorState

        AcceleratorState._reset_state()
    return captured, train(folder / "plain", **options)


def check_run(folder, captured, plain, lora=False):
    assert_close(captured, plain, rtol=0, atol=0)
    assert not torch.equal(*(next(reversed(state.values())) for state in captured))
    session = Session.open(folder / "explorer")
    assert [name.partition("-")[0] for name in session.checkpoints] == ["epoch=0", "epoch=1"]
    for name, state in zip(session.checkpoints, captured, strict=True):
        assert_rows(session.at(name), state, lora)
    assert session.samples["text"].tolist() == TEXTS
    assert session.samples["label_name"].tolist() == [("no", "yes")[label] for label in LABELS]


@pytest.mark.parametrize("lora", [False, True])
def test_each_epoch_is_captured_and_the_weights_are_bit_for_bit_those_without_it(lora, tmp_path):
    check_run(tmp_path, *with_and_without(tmp_path, lora=lora), lora)


@pytest.mark.parametrize("fsdp", [0, 1, pytest.param(2, marks=needs_fsdp2)], ids=["ddp", "fsdp1", "fsdp2"])
def test_the_same_holds_on_two_ranks(fsdp, tmp_path, monkeypatch):
    for name, value in {"ACCELERATE_USE_CPU": "true", "LOCAL_WORLD_SIZE": "2", "OMP_NUM_THREADS": "1"}.items():
        monkeypatch.setenv(name, value)
    check_run(tmp_path, *run_ranks(with_and_without, tmp_path, fsdp=fsdp)[0])


def test_the_best_weights_are_saved_under_their_own_step(tmp_path):
    best = {"eval_strategy": "epoch", "save_strategy": "epoch", "load_best_model_at_end": True}
    trainer = make_trainer(tmp_path, ExplorerCallback(), weights := Weights(), metric_for_best_model="early", **best)
    trainer.compute_metrics = lambda scored: {"early": -trainer.state.global_step}
    trainer.train()
    session = Session.open(tmp_path / "explorer")
    assert session.checkpoints == ["epoch=0-step=4"]
    assert_rows(session, weights.epochs[0])


def test_raw_text_uses_the_trainers_tokenizer_and_the_page_and_the_projector_are_written(tmp_path):
    callback = ExplorerCallback(data=(TEXTS, LABELS), layers="classifier", html=True)
    state = train(tmp_path, callback, max_steps=3, report_to=["tensorboard"])[-1]
    assert_rows(Session.open(callback.folder), state)
    assert page_data(callback.folder / "explorer.html")["catalog"]["checkpoints"] == ["epoch=0-step=3"]
    (tensors,) = tmp_path.rglob("tensor-*.tsv")
    assert_allclose(np.loadtxt(tensors), Session.open(callback.folder).activations("classifier"), atol=1e-5)


def test_named_evaluation_sets_become_splits(tmp_path):
    callback = ExplorerCallback()
    evaluation = {"all": tokenized(TEXTS, LABELS), "few": tokenized(TEXTS[:3], LABELS[:3])}
    make_trainer(tmp_path, callback, evaluation=evaluation, max_steps=1).train()
    session = Session.open(callback.folder)
    assert session.samples["split"].tolist() == ["all"] * len(TEXTS) + ["few"] * 3
    assert_allclose(session.activations("classifier")[-3:], session.activations("classifier")[:3], atol=1e-5)


@pytest.mark.parametrize(
    ("options", "evaluation", "message"),
    [
        ({"layers": "clasifier"}, None, "Did you mean 'classifier'"),
        ({}, False, "no eval_dataset"),
    ],
)
def test_a_mistake_fails_before_the_first_step(options, evaluation, message, tmp_path):
    trainer = make_trainer(tmp_path, ExplorerCallback(**options), evaluation=evaluation)
    with pytest.raises(ExplorerError, match=message):
        trainer.train()
    assert trainer.state.global_step == 0
