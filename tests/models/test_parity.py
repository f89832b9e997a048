"""Against transformers, and for ResNet against its definition in plain PyTorch."""

import pytest

import nove
from nove import models
from tests.models import configs
from tests.models.configs import LLAMA, error, example, padding, scrambled

pytestmark = pytest.mark.parity

_ORIGINAL = {"factor": 4.0, "original_max_position_embeddings": 64}
_LONG = LLAMA | {"max_position_embeddings": 256, "head_dim": 16, "rope_theta": 100.0}
_BANDS = {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
VARIANTS = configs.TEXT | {
    "gpt2-options": configs.GPT2
    | {"scale_attn_by_inverse_layer_idx": True, "n_inner": 24, "tie_word_embeddings": False},
    "gpt2-unscaled": configs.GPT2 | {"scale_attn_weights": False, "activation_function": "relu"},
    "llama-options": LLAMA
    | {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": False, "pad_token_id": 3},
    "llama-linear": _LONG | {"rope_scaling": {"type": "linear", "factor": 2.0}},
    "llama-3": _LONG | {"rope_scaling": {"rope_type": "llama3"} | _ORIGINAL | _BANDS},
    "llama-yarn": _LONG | {"rope_parameters": {"rope_type": "yarn"} | _ORIGINAL},
    "llama-yarn-top-level": _LONG
    | {"rope_scaling": {"type": "yarn"} | _ORIGINAL, "original_max_position_embeddings": 8},
    "llama-yarn-defaults": _LONG | {"rope_scaling": {"type": "yarn", "factor": 2.0}},
    "llama-yarn-nulls": _LONG
    | {"rope_scaling": _ORIGINAL | {"type": "yarn", "factor": None, "truncate": None}},
    "phi-options": configs.PHI
    | {"qk_layernorm": True, "num_key_value_heads": 2, "partial_rotary_factor": 0.25},
}


def to_torch(tensor):
    import torch

    return torch.from_numpy(tensor.detach().numpy().copy())


def open_in_transformers(folder, architecture):
    import torch
    import transformers

    reference, info = getattr(transformers, architecture).from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True
    )
    return reference.eval(), info


def resnet_in_pytorch(state, x, training=False):
    import torch.nn.functional as F

    def layer(x, conv, norm, stride=1):
        weight = state[f"{conv}.weight"]
        groups = x.shape[1] // weight.shape[1]
        x = F.conv2d(x, weight, None, stride, weight.shape[-1] // 2, groups=groups)
        parts = (state[f"{norm}.{k}"] for k in ("running_mean", "running_var", "weight", "bias"))
        return F.batch_norm(x, *parts, training)

    x = F.max_pool2d(layer(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    blocks = {tuple(key.split(".")[:2]) for key in state if key.startswith("layer")}
    for stage, index in sorted(blocks, key=lambda block: (block[0], int(block[1]))):
        at, stride = f"{stage}.{index}", 2 if stage != "layer1" and index == "0" else 1
        strides = (1, stride, 1) if f"{at}.conv3.weight" in state else (stride, 1)
        branch = x
        for n, step in enumerate(strides, 1):
            branch = layer(branch.relu(), f"{at}.conv{n}", f"{at}.bn{n}", step)
        if f"{at}.downsample.0.weight" in state:
            x = layer(x, f"{at}.downsample.0", f"{at}.downsample.1", stride)
        x = (x + branch).relu()
    return F.linear(x.mean((2, 3)), state["fc.weight"], state["fc.bias"])


def assert_same_gradients(model, ours, theirs, parameters, weights):
    (ours * weights).sum().backward()
    (theirs * to_torch(weights)).sum().backward()
    assert_gradients_are(model, {k: p.grad for k, p in parameters.items() if p.grad is not None})


def assert_gradients_are(model, gradients):
    largest = max(grad.abs().max().item() for grad in gradients.values())
    for name, param in model.named_parameters():
        expected = gradients.get(name)
        if expected is None:
            assert param.grad is None
        elif expected.abs().max() < 1e-5 * largest:  # 0 but for rounding, as a key's bias has
            assert param.grad.abs().max() < 1e-5 * largest
        else:
            transposed = ".c_" in name and name.endswith("weight")
            assert error(param.grad, expected.T if transposed else expected) < 1e-4, name


@pytest.mark.parametrize("config", VARIANTS.values(), ids=VARIANTS)
def test_transformers_opens_a_saved_model_and_agrees(config, tmp_path):
    model, ids, mask = scrambled(config), example(config), padding()
    folder = models.save(model, tmp_path / "ours", max_shard_size="20KB")
    reference, info = open_in_transformers(folder, models.load(folder).config["architectures"][0])
    assert not any(info.values())
    inputs = {"attention_mask": mask}
    if config["model_type"] == "bert":
        inputs["token_type_ids"] = nove.randint(2, ids.shape)
    ours = model(ids, **inputs)
    theirs = reference(to_torch(ids), **{key: to_torch(x) for key, x in inputs.items()})[0]
    if ours.ndim == 3:
        ours, theirs = ours[mask.bool()], theirs[to_torch(mask).bool()]
    assert error(ours, theirs) < 1e-4
    parameters = dict(reference.named_parameters())
    assert_same_gradients(model, ours, theirs, parameters, nove.randn(ours.shape))

    reference.save_pretrained(tmp_path / "theirs")
    assert nove.equal(models.load(tmp_path / "theirs")(ids), model(ids))


@pytest.mark.parametrize("config", configs.DECODERS.values(), ids=configs.DECODERS)
def test_packed_rows(config, tmp_path):
    model, ids = scrambled(config), example(config)
    folder = models.save(model, tmp_path)
    reference, _ = open_in_transformers(folder, models.load(folder).config["architectures"][0])
    positions = nove.tensor([[0, 1, 2, 0, 0, 1, 2, 3, 0]])
    theirs = reference(to_torch(ids), position_ids=to_torch(positions), use_cache=False)[0]
    assert error(model(ids, position_ids=positions), theirs) < 1e-4


@pytest.mark.parametrize("name", ["resnet18", "resnet50", "resnext50_32x4d"])
@pytest.mark.parametrize("training", [False, True])
def test_a_resnets_gradients(name, training, tmp_path):
    from safetensors.torch import load_file

    model = scrambled(configs.RESNET | {"architecture": name}).train(training)
    state = load_file(models.save(model, tmp_path) / "model.safetensors")
    parameters = {name: state[name].requires_grad_() for name, _ in model.named_parameters()}
    images = example(configs.RESNET)
    ours, theirs = model(images), resnet_in_pytorch(state, to_torch(images), training)
    assert error(ours, theirs) < 1e-4
    assert_same_gradients(model, ours, theirs, parameters, nove.randn(ours.shape))


def test_weights_go_to_pytorch_and_back_unchanged(tmp_path):
    from safetensors.torch import load_file, save_file
    from transformers import LlamaConfig, LlamaForCausalLM

    model, theirs = scrambled(LLAMA), LlamaForCausalLM(LlamaConfig(**LLAMA))
    nove.save(model.state_dict(), tmp_path / "there.safetensors")
    theirs.load_state_dict(load_file(tmp_path / "there.safetensors"))
    save_file({k: v.clone() for k, v in theirs.state_dict().items()}, tmp_path / "back.safetensors")
    back = models.build(LLAMA)
    back.store.load(tmp_path / "back.safetensors")
    assert all(nove.equal(back.store[name], value) for name, value in model.state_dict().items())


def published_resnet_error(name):
    from safetensors.torch import load_file

    model, images = models.load(name), nove.randn(2, 3, 224, 224)
    state = load_file(model.folder / "model.safetensors")
    with nove.no_grad():
        return error(model(images), resnet_in_pytorch(state, to_torch(images)))


def published_text_error(name, architecture):
    """The worse error on a padded batch: with positions from 0, and from each first token."""
    import torch

    model, mask = models.load(name), padding(24)
    ids = nove.randint(1000, 5000, mask.shape)
    reference, _ = open_in_transformers(model.folder, architecture)
    errors = []
    for positions in {}, {"position_ids": (mask.cumsum(1) - 1).clamp(min=0)}:
        inputs = {"input_ids": ids, "attention_mask": mask} | positions
        with nove.no_grad(), torch.no_grad():
            ours = model(**inputs)
            theirs = reference(**{key: to_torch(x) for key, x in inputs.items()})[0]
        if ours.ndim == 3:
            ours, theirs = ours[mask.bool()], theirs[to_torch(mask).bool()]
        errors.append(error(ours, theirs))
    return max(errors)


def test_the_published_resnet():
    assert published_resnet_error("timm/resnet18.a1_in1k") < 1e-4


@pytest.mark.parametrize(
    ("name", "architecture"),
    [
        ("sentence-transformers/all-MiniLM-L6-v2", "BertModel"),
        ("distilbert/distilgpt2", "GPT2LMHeadModel"),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", "LlamaForCausalLM"),
    ],
)
def test_the_published_models_of_text(name, architecture):
    assert published_text_error(name, architecture) < 1e-4
