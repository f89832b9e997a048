import pytest

import nove
import nove.nn.functional as F
from nove import Trainer, nn, optim
from nove.errors import ArgumentError
from nove.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from nove.train import Callback
from tests.train.runs import bits, build
from tests.train.trainer.test_run import BATCHES, small
from tests.train.trainer.test_trainer import prepared


def test_the_average_is_validated_saved_and_loaded(tmp_path, device):
    class Follow(Callback):
        def on_step_end(self, trainer, row):
            expected.update_parameters(trainer.model)

    trainer, train, val = prepared(tmp_path, 0, device, ema=0.7, callbacks=[Follow()])
    expected = AveragedModel(trainer.model, multi_avg_fn=get_ema_multi_avg_fn(0.7))
    *_, row = trainer.fit(train, val := list(val), epochs=2)
    with trainer.averaged():
        assert bits(trainer.model) == bits(expected.module)
    plain, train, _ = prepared(None, 0, device)
    plain.fit(train, epochs=2)
    assert bits(trainer.model) == bits(plain.model)

    plain.model.store.transfer(nove.store.open_source(tmp_path, "ema"))
    assert bits(plain.model) == bits(expected.module)
    assert plain.evaluate(val)["loss"] == trainer.evaluate(val)["loss"] == row["val_loss"]
    later, *_ = prepared(tmp_path, 1, device, ema=0.7)
    later.restore(8)
    assert later.predict(val).equal(plain.predict(val))
    fresh = build(2)["model"]
    fresh.load_state_dict(nove.load(tmp_path / "step-00000008/ema.safetensors"))
    assert bits(fresh) == bits(expected.module)


def test_half_precision_weights_are_averaged_in_float32(tmp_path):
    model = nn.Linear(1, 1, bias=False).bfloat16()
    nn.init.ones_(model.weight)
    options = {"step": lambda model, _: (model.weight.sum(), 1), "folder": tmp_path}
    Trainer(model, optim.SGD(model.parameters(), 0.25), ema=0.999, **options).fit([0, 0])
    saved = nove.load(tmp_path / "step-00000002/ema.safetensors")["weight"]
    assert saved.item() == pytest.approx(0.75 - 0.25 * 0.001)


@pytest.mark.parametrize("ema", [None, 0.9])
def test_a_lora_checkpoint_is_small(tmp_path, ema):
    def run(folder, epochs):
        nove.manual_seed(0)
        model = nn.Sequential(nn.Linear(512, 512), nn.Linear(512, 512))
        nn.lora.attach(model, "*", rank=16)
        optimizer = optim.AdamW(param for param in model.parameters() if param.requires_grad)
        options = {"folder": folder, "trainable_only": True, "ema": ema, "progress": False}
        trainer = Trainer(model, optimizer, F.mse_loss, **options)
        return trainer.fit([(nove.ones(2, 512), nove.zeros(2, 512))], epochs=epochs), model

    nn.lora.save(run(tmp_path / "run", 1)[1], tmp_path / "adapter")
    adapter = (tmp_path / "adapter/adapter_model.safetensors").stat().st_size
    size = sum(file.stat().st_size for file in (tmp_path / "run/step-00000001").iterdir())
    assert size < (5 if ema else 4) * adapter
    assert bits(run(tmp_path / "run", 3)) == bits(run(None, 3))


def test_what_was_trained_and_frozen_before_the_first_save_is_saved(tmp_path):
    class Freeze(Callback):
        def on_step_end(self, trainer, row):
            trainer.model.store.freeze("0")

    def run(folder, epochs):
        trainer = small(folder, callbacks=[Freeze()], trainable_only=True, ema=0.5)
        trainer.optimizer = optim.SGD(trainer.model.parameters(), 0.1)  # which keeps no state
        return trainer.fit(BATCHES, epochs=epochs), bits(trainer.model)

    run(tmp_path, 1)
    assert "0.weight" in nove.load(tmp_path / "step-00000002/ema.safetensors")
    assert run(tmp_path, 2) == run(None, 2)


def test_bad_input_is_refused():
    for ema in 0, 1, True, "0.9":
        with pytest.raises(ArgumentError, match="ema is a decay"):
            small(None, ema=ema)
    with pytest.raises(ArgumentError, match="ema="):
        small(None).averaged()


def test_what_the_end_of_the_block_would_undo_is_refused(tmp_path):
    trainer = small(tmp_path, ema=0.5)
    trainer.fit(BATCHES)
    for call in trainer.restore, lambda: trainer.fit(BATCHES, epochs=2):
        with trainer.averaged(), pytest.raises(ArgumentError, match="outside"):
            trainer.evaluate(BATCHES), call()
    assert trainer.restore() == 2
    with pytest.warns(UserWarning, match="neither loaded nor trained"):
        small(tmp_path, ema=0.5).averaged()
