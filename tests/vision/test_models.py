import contextlib
import hashlib
import pickle

import numpy as np
import pytest
from PIL import Image

import nove
from nove import nn
from nove.errors import ArgumentError, MismatchError
from nove.vision import models, ops
from tests.vision.fingerprints import fingerprint_test

OPTIONS = "stride", "padding", "dilation", "groups", "p", "inplace", "output_size", "kernel_size"


def wave(lib, *shape):
    return lib.tensor(np.sin(np.arange(np.prod(shape), dtype="f") ** 1.1).reshape(shape))


def outline(lib, vision, name):
    """A hash of every layer's name, class and options, every tensor's shape, and the weights."""
    with nove.device("meta") if lib is nove else contextlib.nullcontext():
        model = vision.models.get_model(name)
    layers = [
        (path, type(layer).__name__, [np.ravel(getattr(layer, o, 0))[0].item() for o in OPTIONS])
        for path, layer in model.named_modules()
    ]
    shapes = [(path, tuple(tensor.shape)) for path, tensor in model.state_dict().items()]
    enum = vision.models.get_model_weights(name)
    weights = [
        (enum.__name__, key, member.url, member.transforms().resize_size)
        for key, member in enum.__members__.items()
        if "FEATURES" not in key
    ]
    return hashlib.md5(repr((layers, shapes, weights)).encode()).hexdigest()


def built(lib, vision, expression):
    lib.manual_seed(0)
    return eval(expression, {"M": vision.models, "ops": vision.ops, "nn": lib.nn})


def output(lib, vision, expression):
    """The output and the input's gradient, with weights that no random stream decides."""
    model = built(lib, vision, expression).eval()
    source = np.random.default_rng(0)
    for tensor in model.parameters():
        scale = (6 / tensor[0].numel()) ** 0.5 if tensor.ndim > 1 else 0.5
        row = source.uniform(-scale, scale, 10007).astype("f")
        tensor.requires_grad_(False).copy_(lib.tensor(np.resize(row, tuple(tensor.shape))))
    result = model(images := wave(lib, 1, 3, 64, 64).requires_grad_())
    result.sum().backward()
    return result / result.abs().max(), images.grad / images.grad.abs().max()


def spreads(lib, vision, expression):
    """The root mean square of each large or constant parameter, to be compared by its logarithm."""
    found = [each.detach().numpy() for each in built(lib, vision, expression).parameters()]
    large = [each.ravel()[:20000] for each in found if each.size > 1000 or each.std() == 0]
    return lib.tensor([float(np.sinh(np.log(np.mean(each**2) + 1e-9) / 2)) for each in large])


LARGE = ["M.alexnet(num_classes=5)", "M.vgg11_bn(num_classes=5)"]
SMALL = [
    "M.resnet18(num_classes=5, zero_init_residual=True)",
    "M.ResNet(M.resnet.Bottleneck, [1, 1, 2, 1], 5, True, 4, 8, [False, True, True])",
    "M.mobilenet_v2(num_classes=5, width_mult=0.35)",
    "M.vgg.make_layers([8, 'M', 16], True)",
    """nn.Sequential(ops.Conv2dNormActivation(3, 8, (3, 5), dilation=2),
        ops.SqueezeExcitation(8, 2), ops.Permute([0, 2, 3, 1]), ops.MLP(8, [9, 4], nn.LayerNorm),
        ops.StochasticDepth(0.5, "row"))""",
]


def prepared(lib, vision):
    pixels = np.random.default_rng(0).integers(0, 256, (40, 50, 3), np.uint8)
    transform = vision.models.ResNet50_Weights.DEFAULT.transforms()
    return transform(Image.fromarray(pixels)), transform(wave(lib, 1, 3, 50, 40))


def cases(compute, arguments, tolerance):
    return {
        f"{compute.__name__}: {' '.join(each.split())}": (
            lambda lib, vision, each=each: compute(lib, vision, each),
            tolerance,
        )
        for each in arguments
    }


test_torchvision_gives_the_same = fingerprint_test(
    cases(outline, models.list_models(), 0)
    | cases(output, SMALL, 1e-4)
    | cases(spreads, SMALL[:3], 0.03)
    | {"prepared": (prepared, 1e-4)}
)
test_torchvision_gives_the_same_at_full_size = pytest.mark.slow(
    fingerprint_test(cases(output, LARGE, 1e-4) | cases(spreads, LARGE, 0.03))
)


def test_a_resnet_is_cut_and_given_a_new_head_as_torchvisions_is():
    model = pickle.loads(pickle.dumps(models.ResNet(models.resnet.BasicBlock, [1] * 4))).eval()
    model.fc = nn.Linear(model.fc.in_features, 10)
    backbone, images = nn.Sequential(*list(model.children())[:-1]), nove.randn(2, 3, 16, 16)
    assert backbone(images).shape == (2, 512, 1, 1)
    assert nove.equal(model.fc(backbone(images).flatten(1)), model(images))


def test_weights_come_from_a_named_file_that_may_lack_batch_counts(tmp_path):
    options = {"num_classes": 3, "width_mult": 0.1}
    state = models.mobilenet_v2(**options).state_dict()
    nove.save({k: v for k, v in state.items() if "tracked" not in k}, path := tmp_path / "w")
    loaded = models.mobilenet_v2(weights=str(path), **options).state_dict()
    assert all(nove.equal(loaded[name], state[name]) for name in state)
    with pytest.raises(MismatchError):
        models.mobilenet_v2(weights=path, width_mult=0.1)


def test_each_spelling_asks_the_hub_for_its_own_weights(monkeypatch):
    def absent(name):
        raise FileNotFoundError(f"<{name}>")

    monkeypatch.setattr("nove.vision.models.weights.locate", absent)
    for options, tag in [
        ({"pretrained": True}, "tv"),
        ({"weights": "IMAGENET1K_V1"}, "tv"),
        ({"weights": "DEFAULT"}, "tv2"),
        ({"weights": models.get_weight("ResNet50_Weights.IMAGENET1K_V2")}, "tv2"),
    ]:
        with pytest.raises(FileNotFoundError, match=rf"<timm/resnet50.{tag}_in1k>\n.*weights="):
            models.resnet50(**options)


def test_timms_layout_of_a_vgg_becomes_torchvisions(tmp_path, monkeypatch):
    (folder := tmp_path / "timm/vgg16.tv_in1k").mkdir(parents=True)
    (folder / "config.json").write_text("{}")
    weight, bias = nove.randn(4, 2, 7, 7), nove.randn(4)
    published = {"features.0.weight": weight + 1, "pre_logits.fc1.weight": weight}
    nove.save(published | {"head.fc.bias": bias}, folder / "model.safetensors")
    monkeypatch.chdir(tmp_path)
    assert {k: v.tolist() for k, v in models.VGG16_Weights.DEFAULT.get_state_dict().items()} == {
        "features.0.weight": (weight + 1).tolist(),
        "classifier.0.weight": weight.reshape(4, 98).tolist(),
        "classifier.6.bias": bias.tolist(),
    }


@pytest.mark.parametrize(
    ("call", "kind", "text"),
    [
        (lambda: models.resnet18(weights="IMAGENET1K_V2"), ArgumentError, "IMAGENET1K_V1, DEFAULT"),
        (lambda: models.resnet18(weights=models.ResNet34_Weights.DEFAULT), ArgumentError, "34"),
        (lambda: models.resnet18(models.ResNet18_Weights.DEFAULT), ArgumentError, "weights="),
        (lambda: models.resnet18(pretrained=True, num_classes=10), ArgumentError, "last layer"),
        (lambda: models.alexnet(weights="DEFAULT"), FileNotFoundError, "alexnet-owt"),
        (lambda: models.get_model("vit_b_16"), ArgumentError, "resnet18"),
        (lambda: models.ResNet18_Weights.DEFAULT.meta, AttributeError, "class names"),
    ],
)
def test_other_weights_are_never_put_in_their_place(call, kind, text):
    with pytest.raises(kind, match=text):
        call()


def test_the_list_of_models_takes_wildcards():
    assert models.list_models(models, "vgg1[69]*", ["*_bn"]) == ["vgg16", "vgg19"]


def test_stochastic_depth_drops_whole_rows_and_keeps_the_mean():
    rows = ops.StochasticDepth(0.25, "row")(nove.ones(2000, 3))
    assert nove.equal(rows[:, 0], rows[:, 2]) and rows.mean().item() == pytest.approx(1, abs=0.05)
    assert rows.unique().tolist() == pytest.approx([0, 4 / 3])
    assert len(ops.stochastic_depth(nove.ones(50, 3), 0.5, "batch").unique()) == 1


def test_a_frozen_batch_norm_takes_a_batch_norms_state_and_gives_its_result():
    norm, frozen, x = (
        nove.nn.BatchNorm2d(3),
        nove.vision.ops.FrozenBatchNorm2d(3),
        nove.randn(2, 3, 4, 4),
    )
    nove.nn.init.normal_(norm.weight), nove.nn.init.normal_(norm.bias), norm(x)
    frozen.load_state_dict(norm.state_dict())
    assert nove.allclose(frozen(x), norm.eval()(x), atol=1e-5) and not list(frozen.parameters())
