import copy
import math
import struct
from pathlib import Path
from statistics import NormalDist

import numpy as np
import pytest

import nove
from nove import models, nn
from nove.errors import ArgumentError, DTypeError, MismatchError, StoreError
from nove.kernels.quantized import LEVELS, pack, record_bytes, unpack
from nove.nn import functional as F
from nove.nn import init
from tests.models.configs import DECODERS, LLAMA, example, scrambled

KINDS = "int8", "nf4", "sf4"
GOLDEN = Path(__file__).parents[1] / "golden" / "v1"
every_kind = pytest.mark.parametrize("kind", KINDS)


def quantized(kind, inputs=70, outputs=5, **options):
    layer = nn.Linear(inputs, outputs, **options)
    nn.quantize(layer, kind)
    return layer


def scales_of(layer):
    words = layer.store[f"weight_{layer.kind}"].cpu().numpy().view(np.float32)
    return words[:, :: record_bytes(layer.kind) // 4]


def kinds_in(model):
    return {path: m.kind for path, m in model.named_modules() if type(m) is nn.QuantizedLinear}


def student_cdf(t):
    """With 5 degrees of freedom."""
    angle = math.atan(t / math.sqrt(5))
    cos = math.cos(angle)
    return 0.5 + (angle + math.sin(angle) * (cos + 2 / 3 * cos**3)) / math.pi


@pytest.mark.parametrize(("kind", "cdf"), [("nf4", NormalDist().cdf), ("sf4", student_cdf)])
def test_levels_are_evenly_spaced_quantiles(kind, cdf):
    tail = (1 / 32 + 1 / 30) / 2
    chances = [*np.linspace(tail, 0.5, 8), *np.linspace(0.5, 1 - tail, 9)[1:]]
    grid = np.linspace(-3, 3, 6001)
    quantiles = np.interp(chances, [cdf(t) for t in grid], grid)
    np.testing.assert_allclose(LEVELS[kind], quantiles / quantiles[-1], atol=1e-6)


@every_kind
@pytest.mark.parametrize("inputs", [1, 7, 63, 64, 65, 201])
def test_each_weight_goes_to_its_nearest_level(kind, inputs, device):
    layer = nn.Linear(inputs, 40, device=device)
    with nove.no_grad():
        init.normal_(layer.weight).mul_(10 ** nove.linspace(-30, 30, 40, device=device)[:, None])
    exact = layer.weight.detach().cpu().double()
    nn.quantize(layer, kind)
    weight = layer.dequantize()
    levels = nove.tensor(LEVELS[kind]) if kind in LEVELS else nove.arange(-127, 128) / 127
    scales = nove.tensor(scales_of(layer)).split(1, 1)
    blocks = zip(weight.cpu().split(64, 1), exact.split(64, 1), scales, strict=True)
    for found, block, scale in blocks:
        unit = scale if kind in LEVELS else block.abs().amax(1, keepdim=True)
        least = ((block / unit)[..., None] - levels).abs().amin(-1)
        assert nove.allclose(((found - block) / unit).abs(), least, 0, 1e-6)
    x = nove.eye(inputs, device=device)[None]
    assert nove.allclose(layer(x), F.linear(x, weight, layer.bias))


@pytest.mark.parametrize("kind", LEVELS)
@pytest.mark.parametrize("loud", [1, 300])
def test_scales_have_nearly_the_least_error(kind, loud):
    weight = np.random.default_rng(0).standard_normal((40, 64), np.float32)
    importance, levels = np.where(np.arange(64) == 5, loud, 1.0), np.array(LEVELS[kind])

    def errors(factor):
        grid = np.abs(weight).max(1)[:, None, None] * factor * levels
        return np.square(weight[..., None] - grid).min(-1) @ importance

    least = np.min([errors(factor) for factor in np.linspace(-3, 3, 600)], axis=0).sum()
    found = (
        np.square(unpack(pack(weight, kind, importance), kind, 64) - weight) @ importance
    ).sum()
    assert found < 1.05 * least < 0.9 * errors(1).sum()


@every_kind
@pytest.mark.parametrize("value", [0.0, 1e-45, -3e38])
def test_extreme_weights_stay_finite_and_zero_stays_zero(kind, value):
    layer = nn.Linear(3, 2)
    init.constant_(layer.weight, value)[:, 1].detach().zero_()
    nn.quantize(layer, kind)
    np.testing.assert_allclose(layer.dequantize().numpy(), [[value, 0, value]] * 2, 1e-6, 1e-44)


@every_kind
@pytest.mark.parametrize("sizes", [(0, 3), (3, 0)])
def test_empty_layers(kind, sizes):
    assert quantized(kind, *sizes)(nove.ones(2, sizes[0])).shape == (2, sizes[1])


def read_as_documented(row, kind):
    size = 68 if kind == "int8" else 36
    for start in range(0, len(row), size):
        scale, *codes = struct.unpack_from("<f64b" if kind == "int8" else "<f8I", row, start)
        for i in range(64):
            level = codes[i] if kind == "int8" else LEVELS[kind][codes[i % 8] >> 4 * (i // 8) & 15]
            yield np.float32(scale) * np.float32(level)


def test_the_golden_file_keeps_its_meaning():
    model = nn.ModuleDict({kind: nn.QuantizedLinear(67, 2, kind=kind) for kind in KINDS})
    model.store.load(GOLDEN / "quantized.safetensors")
    expected = nove.load(GOLDEN / "dequantized.safetensors")
    for kind, layer in model.items():
        assert nove.equal(layer.dequantize(), expected[kind])
        assert nove.allclose(layer(nove.eye(67)), expected[kind].T + layer.bias, atol=1e-6)
        rows = layer.store[f"weight_{kind}"].numpy()
        read = [list(read_as_documented(row.tobytes(), kind))[:67] for row in rows]
        np.testing.assert_array_equal(read, expected[kind].numpy())


@pytest.mark.parametrize("family", DECODERS)
def test_the_first_blocks_and_then_the_rest(family):
    model = scrambled(DECODERS[family])
    linear = [path for path, layer in model.named_modules() if isinstance(layer, nn.Linear)]
    assert nn.quantize(model, "nf4", layers=0) == []
    first = nn.quantize(model, "nf4", layers=1)
    assert first == [path for path in linear if ".0." in path]
    assert "lm_head" in nn.quantize(model, "int8")
    assert kinds_in(model) == {path: "nf4" if path in first else "int8" for path in linear}


def test_a_tied_head_gets_a_copy_and_the_embedding_stays():
    model, ids = scrambled(LLAMA), example(LLAMA)
    before, table = model(ids), model.lm_head.weight.detach().clone()
    nn.quantize(model, "int8")
    assert nove.equal(model.store["model.embed_tokens.weight"], table)
    assert 0 < (model(ids) - before).norm() < 0.05 * before.norm()


def test_tied_layers_hooks_and_flags_are_kept():
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4)).eval()
    model[1].weight = model[0].weight
    model[1].register_forward_hook(lambda layer, args, output: output * 0)
    model.store.freeze()
    nn.quantize(model, "int8")
    assert model[0].weight_int8 is model[1].weight_int8
    assert not model(nove.ones(4)).any()
    assert (model[0].training, model[0].store.frozen) == (False, True)


@every_kind
def test_a_model_without_values_takes_a_saved_one(kind, tmp_path, device):
    model, ids = scrambled(LLAMA, device=device), example(LLAMA, device)
    nn.quantize(model, kind)
    other = models.build(LLAMA, device="meta").eval()
    nn.quantize(other, kind)
    other.store.load(model.store.save(tmp_path), device=device)
    assert nove.equal(other(ids), model(ids))
    assert nove.equal(copy.deepcopy(model)(ids), model(ids))


@pytest.mark.parametrize(
    "other", [lambda: quantized("sf4"), lambda: quantized("nf4", 69), lambda: nn.Linear(70, 5)]
)
def test_another_kind_or_width_is_a_mismatch(other, tmp_path):
    with pytest.raises(MismatchError):
        other().store.load(quantized("nf4").store.save(tmp_path))


@every_kind
@pytest.mark.parametrize("dtype", [nove.bfloat16, nove.float16, nove.float64], ids=str)
def test_a_cast_leaves_the_weight_alone(kind, dtype, device):
    layer = quantized(kind)
    weight = layer.dequantize()
    layer.to(device, dtype)
    assert nove.equal(layer.dequantize().cpu(), weight)
    x = nove.randn(3, 70).to(dtype)
    y = layer(x.to(device))
    assert y.dtype is dtype
    exact = F.linear(x.float(), weight, layer.bias.cpu().float())
    assert nove.allclose(y.cpu().float(), exact, 2**-8, 1e-6)


def test_a_cast_of_the_codes_is_noticed():
    with pytest.raises(DTypeError, match="uint8"):
        quantized("int8").type(nove.float32)(nove.ones(70))


@pytest.mark.parametrize("bad", [math.nan, -math.inf, 1e300])
def test_a_weight_that_is_not_finite_changes_nothing(bad):
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4)).double()
    model[1].weight.detach()[2, 3] = bad
    with pytest.raises(ArgumentError, match=r"'1'.*NaN or infinite"):
        nn.quantize(model, "nf4")
    assert not kinds_in(model)


@pytest.mark.parametrize(
    ("kind", "layers", "message"),
    [("q4", None, "int8, nf4, sf4"), ("nf4", -1, "-1"), ("nf4", True, "True"), ("nf4", 1, "block")],
)
def test_bad_arguments(kind, layers, message):
    with pytest.raises(ArgumentError, match=message):
        nn.quantize(nn.Linear(2, 2), kind, layers)


def test_quantising_twice_is_refused():
    with pytest.raises(ArgumentError, match="already"):
        nn.quantize(quantized("int8"), "nf4")


@pytest.mark.parametrize("attach_first", [False, True])
def test_lora_trains_over_quantised_layers(attach_first, tmp_path, device):
    model, ids = scrambled(LLAMA, device=device), example(LLAMA, device)
    fresh = copy.deepcopy(model)
    steps = [lambda: nn.quantize(model, "nf4"), lambda: nn.lora.attach(model, "*_proj")]
    for step in steps[::-1] if attach_first else steps:
        step()
    optimizer = nove.optim.Adam([p for p in model.parameters() if p.requires_grad], 0.01)
    losses = []
    for _ in range(10):
        loss = F.cross_entropy(model(ids).flatten(0, 1), ids.flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0] / 2
    nn.quantize(fresh, "nf4")
    nn.lora.load(fresh, nn.lora.save(model, tmp_path))
    assert nove.equal(fresh(ids), model(ids))
    with pytest.raises(StoreError, match="before quantising"):
        nn.lora.merge(model)


@pytest.mark.parametrize("kind", ["nf4", "sf4"])
def test_absmax_gives_the_bytes_of_version_1(kind):
    def quantised(**options):
        layer = nn.Linear(67, 2)
        layer.weight.data = nove.load(GOLDEN / "dequantized.safetensors")[kind]
        nn.quantize(layer, kind, **options)
        return layer

    saved = nn.ModuleDict({each: nn.QuantizedLinear(67, 2, kind=each) for each in KINDS})
    saved.store.load(GOLDEN / "quantized.safetensors")
    old = quantised(scales="absmax")
    assert nove.equal(old.store[f"weight_{kind}"], saved.store[f"{kind}.weight_{kind}"])
    with pytest.raises(ArgumentError, match="absmax"):
        quantised(scales="max")
