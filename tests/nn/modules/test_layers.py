"""One table of layers. A row builds a layer in `nn`, and describes the inputs of its forward."""

import copy
import inspect

import numpy as np
import pytest

import nove
from nove import nn
from nove.errors import ArgumentError, DeviceError, ShapeError
from tests.devices import ACCELERATORS
from tests.fingerprints import fingerprint_test
from tests.op_table import (
    assert_same,
    between,
    case,
    given,
    identity,
    ints,
    make_inputs,
    with_precision,
)

IMAGES, CHANCES = (3, 4, 5, 6), between((3, 4), 0.1, 0.9)
PLAIN = "ReLU ReLU6 SiLU Mish SELU Hardsigmoid Hardswish Sigmoid LogSigmoid Tanh LeakyReLU ELU GELU"

LAYERS = [
    *(case(f"nn.{name}()", (3, 4)) for name in PLAIN.split()),
    *(case(f"nn.{name}(inplace=True)", (3, 4)) for name in ("ReLU", "ReLU6", "SiLU", "Hardswish")),
    case("nn.LeakyReLU(0.2, True)", (3, 4)),
    case("nn.ELU(0.5)", (3, 4)),
    case("nn.Hardtanh(-0.5, 2.0)", (3, 4)),
    case("nn.GELU('tanh')", (3, 4)),
    case("nn.Softplus(2, 1)", (3, 4)),
    case("nn.GLU(1)", (3, 4, 2)),
    case("nn.PReLU(4, 0.1)", IMAGES),
    case("nn.Softmax(0)", (3, 4)),
    case("nn.LogSoftmax(dim=-1)", (3, 4)),
    case("nn.Identity(3, unused=True)", (3,)),
    case("nn.Linear(40, 300)", (2, 3, 40)),
    case("nn.Linear(4, 3, bias=False)", (4,)),
    case("nn.Conv1d(4, 6, 3, 2, 2, 2, 2)", (2, 4, 7)),
    case("nn.Conv1d(4, 2, 4, padding='same', padding_mode='circular')", (4, 7)),
    case("nn.Conv2d(4, 200, 3, padding=1)", IMAGES),
    case("nn.Conv2d(4, 4, (1, 3), groups=4, bias=False, padding='same')", IMAGES[1:]),
    case("nn.Conv2d(4, 2, 3, (2, 1), (1, 2), padding_mode='reflect')", IMAGES),
    case("nn.Conv3d(2, 3, 2, padding=1, padding_mode='replicate')", (2, 2, 3, 3, 3)),
    case("nn.ConvTranspose1d(4, 2, 3, 2, 1, 1, 2, False, 2)", (4, 5)),
    case("nn.ConvTranspose2d(4, 200, 4, 2, 1)", IMAGES),
    case("nn.ConvTranspose3d(2, 3, 2, 2)", (1, 2, 2, 2, 2)),
    case("nn.MaxPool1d(3, 2, 1, ceil_mode=True)", (2, 3, 8)),
    case("nn.MaxPool2d(2)", IMAGES),
    case("nn.MaxPool3d((1, 2, 2), dilation=2)", IMAGES),
    case("nn.AvgPool1d(3, padding=1, count_include_pad=False)", (2, 3, 8)),
    case("nn.AvgPool2d(2, ceil_mode=True, divisor_override=3)", IMAGES),
    case("nn.AvgPool3d(2, 1)", IMAGES),
    case("nn.AdaptiveAvgPool1d(3)", (2, 3, 8)),
    case("nn.AdaptiveAvgPool2d((1, 1))", IMAGES),
    case("nn.AdaptiveAvgPool3d((2, None, 4))", IMAGES),
    case("nn.BatchNorm1d(4, momentum=None)", (6, 4)),
    case("nn.BatchNorm1d(4, affine=False)", (3, 4, 2)),
    case("nn.BatchNorm2d(4)", IMAGES),
    case("nn.BatchNorm2d(4, 0.1, track_running_stats=False, bias=False)", IMAGES),
    case("nn.BatchNorm3d(2, momentum=0.5)", (2, 2, 2, 3, 2)),
    case("nn.InstanceNorm1d(4, affine=True)", (4, 7)),
    case("nn.InstanceNorm2d(4)", IMAGES),
    case("nn.InstanceNorm2d(4, affine=True, track_running_stats=True)", IMAGES),
    case("nn.InstanceNorm3d(3, momentum=None, track_running_stats=True)", IMAGES),
    case("nn.LayerNorm(6)", IMAGES),
    case("nn.LayerNorm([5, 6], bias=False)", IMAGES),
    case("nn.LayerNorm(6, 0.1, False)", (6,)),
    case("nn.RMSNorm(6)", IMAGES),
    case("nn.RMSNorm((5, 6), 0.1, False)", IMAGES),
    case("nn.GroupNorm(2, 4)", IMAGES),
    case("nn.GroupNorm(1, 4, affine=False)", IMAGES),
    case("nn.Embedding(100, 40)", ints((3, 4), 9)),
    case("nn.Embedding(3, 4, padding_idx=-2, max_norm=1.5, norm_type=1)", ints((9,), 3)),
    case("nn.Embedding.from_pretrained(lib.ones(3, 4), freeze=False)", ints((9,), 3)),
    *(case(f"nn.Dropout{kind}(1.0)", IMAGES) for kind in ("", "2d", "3d")),
    case("nn.Dropout1d(1.0, inplace=True)", (3, 4)),
    case("nn.Flatten()", IMAGES),
    case("nn.Unflatten(-1, (2, 3))", IMAGES),
    case("nn.PixelShuffle(2)", IMAGES),
    case("nn.PixelUnshuffle(2)", (3, 4, 6)),
    case("nn.Upsample(scale_factor=2)", IMAGES),
    case("nn.Upsample((7, 4), mode='bilinear', align_corners=True)", IMAGES),
    *(
        case(f"nn.{kind}Pad{form}", (3, 4, 5))
        for kind in ("Zero", "Reflection", "Replication")
        for form in ("1d(2)", "2d((1, 2, 3, 0))")
    ),
    # Those that PyTorch's own database of modules lacks.
    case("nn.EmbeddingBag(30, 20, mode='max', padding_idx=1)", ints((3, 4), 9)),
    case("nn.AlphaDropout(1.0)", (3, 4)),
    case("nn.FeatureAlphaDropout(1.0)", IMAGES),
    case("nn.RReLU(0.25, 0.25)", (3, 4)),
    case("nn.Unfold(2, padding=1)", IMAGES),
    case("nn.Fold((2, 3), 2)", (3, 4, 2)),
    case("nn.ChannelShuffle(2)", IMAGES),
    case("nn.UpsamplingNearest2d(scale_factor=2)", IMAGES),
    case("nn.UpsamplingBilinear2d((7, 4))", IMAGES),
    case("nn.PairwiseDistance(1.0)", (3, 4), (3, 4)),
    case("nn.CosineSimilarity(0)", (3, 4), (3, 4)),
    case("nn.TripletMarginLoss(2.0, swap=True)", (3, 4), (3, 4), (3, 4)),
    case("nn.TripletMarginWithDistanceLoss(margin=2.0)", (3, 4), (3, 4), (3, 4)),
    case("nn.MaxUnpool1d(2)", (1, 3), given([[1, 2, 5]], "int64")),
    case("nn.MSELoss()", (3, 4), (3, 4)),
    case("nn.L1Loss(reduction='none')", (3, 4), (3, 4)),
    case("nn.SmoothL1Loss(beta=0.5)", (3, 4), (3, 4)),
    case("nn.HuberLoss('sum', 0.5)", (3, 4), (3, 4)),
    case("nn.KLDivLoss(reduction='batchmean', log_target=True)", (3, 4), (3, 4)),
    case("nn.BCELoss(lib.arange(4.0))", CHANCES, CHANCES),
    case("nn.BCEWithLogitsLoss(pos_weight=lib.arange(4.0))", (3, 4), CHANCES),
    case("nn.NLLLoss(lib.arange(1.0, 5), ignore_index=0)", (9, 4), ints((9,), 4)),
    case("nn.CrossEntropyLoss()", (9, 4), ints((9,), 4)),
    case(
        "nn.CrossEntropyLoss(lib.arange(1.0, 5), ignore_index=2, label_smoothing=0.1)",
        (9, 4),
        ints((9,), 4),
    ),
]
each_layer = pytest.mark.parametrize("row", LAYERS, ids=str)
OTHER_FORMS = (
    "Module",
    "Param",
    "Buffer",
    "Uninit",
    "Quantized",
    "RNN",
    "GRU",
    "LSTM",
    "Transformer",
)
CLASSES = [name for name in nn.__all__ if name[0].isupper() and not name.startswith(OTHER_FORMS)]


def build(lib, row):
    return eval(row.expression, {"lib": lib, "nn": lib.nn})


def history(lib, layer, row, device="cpu"):
    """The outputs, gradients and state over two training steps and one in eval mode."""
    seen = []
    for step in range(3):
        layer.train(step < 2).zero_grad()
        inputs = make_inputs(lib, row._replace(expression=f"{row}{step}"), "float32", device)
        y = layer(*(x.clone() for x in inputs))
        (
            y * y.new_tensor(np.asarray(np.random.default_rng(0).normal(size=y.shape)))
        ).sum().backward()
        grads = [x.grad for x in (*inputs, *layer.parameters()) if x.requires_grad]
        for x in y, *grads, *layer.state_dict().values():
            seen.append((str(x.dtype).split(".")[1], x.detach().cpu().double().numpy()))
    return seen


def history_from_seeded_weights(lib, row):
    layer, rng = build(lib, row), np.random.default_rng(0)
    for param in layer.parameters():
        param.detach().copy_(lib.tensor(rng.uniform(-0.7, 0.7, param.shape)))
    return with_precision(history(lib, layer, row), "float32")


test_fingerprint = fingerprint_test(history_from_seeded_weights, LAYERS, identity)


@each_layer
@pytest.mark.parametrize("device", ACCELERATORS)
def test_devices_agree(row, device):
    layer = build(nove, row)
    moved = copy.deepcopy(layer).to(device)
    assert_same(history(nove, moved, row, device), history(nove, layer, row), "float32")


@pytest.mark.parity
@each_layer
def test_weights_that_pytorch_saved_give_its_results(row, device, tmp_path):
    import torch
    from safetensors.torch import save_file

    torch.manual_seed(0)
    theirs, ours = build(torch, row), build(nove, row).to(device)
    assert repr(ours) == repr(theirs)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    if state := theirs.state_dict():
        for values in state.values():
            values += torch.rand(values.shape) if values.is_floating_point() else 2
        save_file(state, tmp_path / "layer.safetensors")
        ours.store.load(tmp_path / "layer.safetensors")
    assert_same(history(nove, ours, row, device), history(torch, theirs, row), "float32")


@pytest.mark.parity
@each_layer
def test_initial_values_are_distributed_as_in_pytorch(row):
    import torch

    torch.manual_seed(0)
    pooled = []
    for lib in nove, torch:
        states = [build(lib, row).state_dict()]
        sizes = [values.numel() for values in states[0].values()]
        states += [build(lib, row).state_dict() for _ in range(300 // min(sizes, default=301))]
        pooled.append({key: np.stack([s[key].numpy() for s in states]) for key in states[0]})
    assert list(pooled[0]) == list(pooled[1])
    for key, expected in pooled[1].items():
        found, margin = pooled[0][key], 6 * expected.std() / expected.size**0.5
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        assert abs(found.mean() - expected.mean()) <= margin
        assert abs(found.std() - expected.std()) <= 0.7 * margin


def parameters_of(function):
    listed = inspect.signature(function).parameters.values()
    deprecated = "min_value", "max_value"
    return [(p.name, p.kind, p.default) for p in listed if p.name not in deprecated]


@pytest.mark.parity
def test_signatures_match_pytorch():
    import torch

    pairs = [(getattr(nn.init, name), getattr(torch.nn.init, name)) for name in nn.init.__all__]
    for name in nn.functional.__all__:
        theirs = getattr(torch.nn.functional, name)
        if inspect.isfunction(theirs) and "max_pool" not in name:  # others hide theirs
            pairs.append((getattr(nn.functional, name), theirs))
    for name in CLASSES:
        ours, theirs = getattr(nn, name), getattr(torch.nn, name)
        pairs.append((ours.forward, theirs.forward))
        if theirs.__init__ is not torch.nn.Module.__init__:
            pairs.append((ours.__init__, theirs.__init__))
    assert [theirs for ours, theirs in pairs if parameters_of(ours) != parameters_of(theirs)] == []


@pytest.mark.parametrize(
    "row",
    [
        row
        for row in LAYERS
        if "device" in inspect.signature(type(build(nove, row))).parameters
        and "lib" not in row.expression
    ],
    ids=str,
)
def test_device_and_dtype_reach_every_tensor(row):
    layer = build(nove, case(f"{row.expression[:-1]}, device='strict', dtype=lib.float64)"))
    for name, values in layer.state_dict().items():
        assert values.device.type == "strict"
        assert values.dtype == (nove.int64 if name == "num_batches_tracked" else nove.float64)
    assert layer(*make_inputs(nove, row, "float64", "strict")).dtype == nove.float64


@pytest.mark.parametrize(
    "row", [row for row in LAYERS if list(build(nove, row).parameters())], ids=str
)
def test_an_input_on_another_device_is_refused(row):
    for here, there in ("cpu", "strict"), ("strict", "cpu"):
        with pytest.raises(DeviceError, match="cpu and strict"):
            build(nove, row).to(here)(*make_inputs(nove, row, "float32", there))


def test_images_and_their_gradients_stay_channels_last():
    layers = [
        *(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.Dropout()),
        *(nn.GroupNorm(2, 8), nn.ZeroPad2d(1), nn.Upsample(scale_factor=2), nn.LeakyReLU()),
        *(nn.ConvTranspose2d(8, 4, 2), nn.Dropout2d(), nn.AvgPool2d(2), nn.AdaptiveAvgPool2d(1)),
    ]
    x, strayed = nove.randn(2, 3, 10, 10), []

    def note(what, values):
        if not values.is_contiguous(nove.channels_last):
            strayed.append(what)

    for layer in layers:
        note(f"{layer}", x := layer(x))
        x.register_hook(lambda grad, layer=layer: note(f"the gradient of {layer}", grad))
    (x * x).sum().backward()
    assert strayed == []


def test_a_transposed_convolution_takes_an_output_size():
    layer, x = nn.ConvTranspose2d(1, 1, 3, 2, 1), nove.ones(1, 1, 3, 3)
    assert layer(x, output_size=(1, 1, 6, 5)).shape == layer(x, [6, 5]).shape == (1, 1, 6, 5)
    with pytest.raises(ShapeError, match=r"from \(5, 5\) to \(6, 6\), not \(7, 5\)"):
        layer(x, (7, 5))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nn.Linear(3, 2)(nove.ones(2, 4)), ShapeError, r"linear.*\(2, 4\).*\(2, 3\)"),
        (lambda: nn.Conv2d(3, 4, 1, groups=2), ArgumentError, "groups=2"),
        (lambda: nn.Conv2d(3, 4, (1, 2, 3)), ArgumentError, "kernel_size"),
        (lambda: nn.Conv2d(3, 4, 3, 2, "same"), ArgumentError, "stride of 1"),
        (lambda: nn.Conv2d(3, 4, 1, padding_mode="edge"), ArgumentError, "edge"),
        (lambda: nn.ConvTranspose1d(3, 4, 1, padding_mode="reflect"), ArgumentError, "reflect"),
        (lambda: nn.BatchNorm2d(3)(nove.ones(3, 3, 3)), ShapeError, r"BatchNorm2d.*\(3, 3, 3\)"),
        (lambda: nn.GroupNorm(2, 3), ArgumentError, "3 channels"),
        (lambda: nn.Embedding(3, 2, padding_idx=3), ArgumentError, "padding_idx"),
        (lambda: nn.Embedding(3, 2, _weight=nove.ones(2, 3)), ShapeError, r"\(3, 2\).*\(2, 3\)"),
        (lambda: nn.Dropout(2), ArgumentError, "between 0 and 1"),
        (lambda: nn.MSELoss(reduction="average"), ArgumentError, "average"),
        (lambda: nn.CrossEntropyLoss(size_average="no"), ArgumentError, "size_average"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
