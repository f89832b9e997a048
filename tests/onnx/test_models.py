"""ONNX Runtime gives the outputs of each family and benchmark model, at other sizes too.

`NOVE_ONNX_MODELS=all` adds every head of each family, and the models that are much like another.
"""

import os

import numpy as np
import pytest

import nove
from benchmarks.everyday_workloads import EVERYDAY
from benchmarks.workloads import WORKLOADS
from nove import nn, vision
from nove.errors import ExportError
from tests.models import configs, encoder_configs
from tests.models.families.test_rwkv import VARIANTS, random_model
from tests.onnx.runtime import assert_exports, operators

slow = pytest.mark.slow


def each(names, chosen):
    """The chosen names, or all of them if that is asked for."""
    assert {*chosen.split()} <= {*names}
    return [*names] if os.environ.get("NOVE_ONNX_MODELS") == "all" else chosen.split()


def texts(batch, length):
    mask = nove.ones(batch, length, dtype=nove.int64)
    mask[1:, length // 2 + 1 :] = 0
    return nove.randint(13, (batch, length)), mask


def images(batch, height, width):
    return (nove.randn(batch, 3, height, width),)


TEXT = configs.DECODERS | configs.NEWER_DECODERS | encoder_configs.TEXT
IMAGES = encoder_configs.IMAGES | encoder_configs.TIMM | configs.RESNETS


@slow
@pytest.mark.parametrize(
    "name", each(TEXT, "gpt2 phi qwen3 gemma3 phi3 bert-answers distilbert-texts roberta mpnet")
)
def test_a_family_for_text(name):
    model = configs.scrambled(TEXT[name])
    assert_exports(model, texts, "bt bt", (1, 5), (3, 13), (2, 1))


@slow
def test_t5():
    def draw(batch, length, answer):
        return *texts(batch, length), nove.randint(13, (batch, answer))

    model = configs.scrambled(configs.T5)
    assert_exports(model, draw, "bs bs bt", (1, 4, 4), (3, 150, 140), (2, 9, 1), tolerance=1e-4)


@slow
@pytest.mark.parametrize("variant", each(VARIANTS, "4 7"))
def test_rwkv(variant):
    assert_exports(random_model(variant), texts, "bt bt", (1, 5), (3, 40), (2, 1), tolerance=1e-4)


@slow
@pytest.mark.parametrize("name", each(IMAGES, "vit-images dinov2 convnext resnet"))
def test_a_family_for_images(name):
    model = configs.scrambled(IMAGES[name])
    if "vit" in name:  # which takes one size of image
        assert_exports(model, images, "b---", (1, 32, 32), (3, 32, 32))
    else:
        assert_exports(model, images, "b-hw", (1, 40, 40), (3, 48, 72))


@slow
def test_mobilenet():
    model = vision.models.mobilenet_v2(width_mult=0.25, num_classes=5).eval()
    program = assert_exports(model, images, "b---", (1, 32, 32), (3, 32, 32))
    assert {"Conv", "BatchNormalization", "Clip", "Gemm"} <= operators(program)


def tokens(batch, length):
    return (nove.randint(13, (batch, length)),)


@slow
@pytest.mark.parametrize(
    "change", each(["lora", "int8", "nf4", "half", "compiled", "positions"], "lora nf4 half")
)
def test_an_altered_model(change):
    model, draw, axes, tolerance = configs.scrambled(configs.LLAMA), tokens, "bt", 2e-5
    if change == "lora":
        nn.lora.attach(model, ["*.q_proj", "*.up_proj"], rank=2)
        for param in model.parameters():
            param.data += 0.1 * nove.randn_like(param)
    elif change == "half":
        model, tolerance = model.half(), 1e-2
    elif change == "compiled":
        model.compile()
    elif change == "positions":
        axes = "bt bt bt"

        def draw(batch, length):  # a text begins at every fourth token
            return *texts(batch, length), nove.arange(length).repeat(batch, 1) % 4
    else:
        nn.quantize(model, change)
    assert_exports(model.eval(), draw, axes, (2, 3), (3, 11), tolerance=tolerance)


BENCHMARKS = {
    "tiny": ("b-", (4, 16), (7, 16)),
    "mlp": ("b-", (1, 784), (7, 784)),
    "cnn": ("b---", (1, 1, 28, 28), (3, 1, 28, 28)),
    "resnet18": ("b-hw", (1, 3, 32, 32), (2, 3, 47, 64)),
    "gpt": ("bt", (1, 5), (3, 128)),
    "lstm": ("bt", (1, 5), (3, 70)),
    "graph": ("n- -e n n", (20, 128), (31, 128)),
    "scan": ("b-", (1, 6), (3, 6)),
    "autoencoder": ("b-hw", (1, 3, 16, 16), (2, 3, 40, 24)),
    "llama": ("bt", (1, 6), (3, 129)),
    "policy": ("b- b b b b", (4, 8), (9, 8)),
    "unet": ("b-hw b-hw b", (1, 3, 8, 8), (2, 3, 20, 12)),
    "click": ("b- b- b", (2, 13), (9, 13)),
    "wavenet": ("bt", (1, 9), (2, 300)),
    "gru": ("bt b", (1, 5), (4, 33)),
    "vit": ("b--- b", (1, 3, 32, 32), (3, 3, 32, 32)),
    "mobile": ("b-hw b", (1, 3, 32, 32), (2, 3, 50, 41)),
}


def test_only_the_benchmark_that_differentiates_in_its_forward_pass_is_left_out():
    assert {*WORKLOADS, *EVERYDAY} - {*BENCHMARKS} == {"physics"}


@slow
@pytest.mark.parametrize(
    "name",
    each(BENCHMARKS, "cnn lstm graph scan autoencoder llama policy unet click wavenet gru vit"),
)
def test_a_benchmark_model(name):
    workload, (axes, *shapes) = (WORKLOADS | EVERYDAY)[name], BENCHMARKS[name]

    def draw(*shape):
        batch = workload._replace(shape=shape).batches(nove, 1)[0]
        return batch if workload.draw else batch[:1]

    assert_exports(workload.build(nove).eval(), draw, axes, *shapes)


def test_a_scan_in_python_has_no_dynamic_length():
    model, ids = EVERYDAY["scan"].build(nove, width=16), nove.tensor(np.arange(4))[None]
    with pytest.raises(ExportError, match='"length" cannot be dynamic'):
        nove.onnx.export(model, ids, dynamic_axes={"ids": {1: "length"}})
