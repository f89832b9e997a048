"""LoRA on the published families, to PEFT and back."""

import json

import pytest

import nove
from nove import models, nn
from tests.models import configs, encoder_configs
from tests.models.configs import error, example, scrambled
from tests.models.test_parity import open_in_transformers, to_torch

# The config, the adapted layers, and the layers that are trained whole.
CASES = {
    "gpt2": (configs.GPT2, ["c_attn", "c_proj", "c_fc"], []),
    "gpt2, whole layers": (configs.GPT2, ["c_attn"], ["attn.c_proj", "ln_f"]),
    "llama": (configs.LLAMA, ["q_proj", "v_proj", "gate_proj"], []),
    "llama, tied head adapted": (configs.LLAMA, ["q_proj", "lm_head"], []),
    "llama, tied head whole": (configs.LLAMA, ["q_proj"], ["lm_head"]),
    "llama, both tied layers whole": (configs.LLAMA, ["q_proj"], ["embed_tokens", "lm_head"]),
    "phi": (configs.PHI, ["dense", "fc1"], ["lm_head"]),
    "bert": (configs.BERT, ["query", "dense"], []),
    "classifier": (configs.CLASSIFIER, ["query", "value"], ["classifier"]),
}
each_case = pytest.mark.parametrize(("config", "adapted", "whole"), CASES.values(), ids=CASES)
peft_warns = pytest.mark.filterwarnings("ignore::UserWarning:peft")


def trained(folder, adapted, whole, **options):
    model = models.load(folder, **options)
    paths = [path for path, _ in model.named_modules()]
    nn.lora.attach(model, [path for path in paths if path.endswith(tuple(adapted))], rank=2)
    for path in paths:
        if path.endswith(tuple(whole)):
            model.store[path].unfreeze()
    with nove.no_grad():
        for param in model.parameters():
            if param.requires_grad:
                param += 0.1 * nove.randn_like(param)
    return model


def in_transformers(folder):
    return open_in_transformers(folder, models.load(folder).config["architectures"][0])[0]


@each_case
def test_an_adapter_comes_back(config, adapted, whole, tmp_path):
    folder, ids = models.save(scrambled(config), tmp_path / "base"), example(config)
    model, fresh = trained(folder, adapted, whole), models.load(folder)
    nn.lora.load(fresh, nn.lora.save(model, tmp_path / "adapter"))
    assert nove.equal(fresh(ids), model(ids))


@pytest.mark.parity
@peft_warns
@each_case
def test_peft_agrees_on_an_adapter_from_nove(config, adapted, whole, tmp_path):
    from peft import PeftModel

    folder, ids = models.save(scrambled(config), tmp_path / "base"), example(config)
    model = trained(folder, adapted, whole)
    adapter = nn.lora.save(model, tmp_path / "adapter")
    reference = PeftModel.from_pretrained(in_transformers(folder), adapter)
    assert error(model(ids), reference(to_torch(ids))[0]) < 1e-4


@pytest.mark.parity
@peft_warns
@each_case
def test_nove_agrees_on_an_adapter_from_peft(config, adapted, whole, tmp_path):
    import torch
    from peft import LoraConfig, get_peft_model

    folder, ids = models.save(scrambled(config), tmp_path / "base"), example(config)
    options = LoraConfig(r=2, target_modules=adapted, modules_to_save=whole or None)
    reference = get_peft_model(in_transformers(folder), options).eval()
    for param in reference.parameters():
        if param.requires_grad:
            param.data += 0.1 * torch.randn_like(param)
    reference.save_pretrained(tmp_path / "adapter")
    model = models.load(folder)
    nn.lora.load(model, tmp_path / "adapter")
    assert error(model(ids), reference(to_torch(ids))[0]) < 1e-4


@pytest.fixture
def without_pooler(tmp_path):
    """A BERT as masked language models are published."""
    folder = models.save(scrambled(configs.BERT), tmp_path / "base")
    weights = nove.load(folder / "model.safetensors")
    nove.save({k: v for k, v in weights.items() if "pooler" not in k}, folder / "model.safetensors")
    return folder


def with_own_head(folder):
    model = models.load(folder, num_classes=3)
    model.classifier = nn.Sequential(nn.Linear(model.classifier.in_features, 3))
    return model


def as_backbone(folder):
    backbone = models.load(folder)
    return nn.Sequential(backbone, nn.Linear(backbone.config["hidden_size"], 3)).eval()


def with_new_norm(folder):
    model = models.load(folder)
    model.embeddings.LayerNorm = nn.LayerNorm(model.config["hidden_size"])
    nn.init.normal_(model.embeddings.LayerNorm.weight)
    return model


NEW_LAYERS = {
    "num_classes": (lambda f: models.load(f, num_classes=3), {"bert.pooler.dense", "classifier"}),
    "own head": (with_own_head, {"bert.pooler.dense", "classifier.0"}),
    "backbone": (as_backbone, {"0.pooler.dense", "1"}),
    "in the body": (with_new_norm, {"pooler.dense"}),
}


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize(("make", "heads"), NEW_LAYERS.values(), ids=NEW_LAYERS)
def test_new_heads_train_and_all_new_layers_are_saved(
    make, heads, frozen, without_pooler, tmp_path
):
    model, fresh, ids = make(without_pooler), make(without_pooler), example(configs.BERT)
    nn.lora.attach(model.requires_grad_(not frozen), "*.query", rank=2)
    training = {name for name, param in model.named_parameters() if param.requires_grad}
    paths = {name.rpartition(".")[0] for name in training if "lora_" not in name}
    assert paths == (set() if frozen else heads)
    assert not nove.equal(fresh(ids), model(ids))
    adapter = nn.lora.save(model, tmp_path / "adapter")
    nn.lora.load(fresh, adapter)
    assert nove.equal(fresh(ids), model(ids))
    keys = nove.load(adapter / "adapter_model.safetensors")
    assert not any("encoder" in key and "lora_" not in key for key in keys)


def test_an_adapter_that_lacks_a_random_layer_says_so(without_pooler, tmp_path):
    model = models.build(configs.BERT, num_classes=3)
    nn.lora.attach(model, "*.query")
    model.store.unfreeze("classifier")
    nn.lora.save(model, tmp_path / "adapter")
    with pytest.warns(UserWarning, match=r"no weights for bert\.pooler\.dense, which"):
        nn.lora.load(models.load(without_pooler, num_classes=3), tmp_path / "adapter")


@pytest.mark.parity
@peft_warns
def test_peft_gets_the_new_layers(without_pooler, tmp_path):
    from peft import PeftModel
    from transformers import BertForSequenceClassification

    model, ids = models.load(without_pooler, num_classes=3), example(configs.BERT)
    nn.lora.attach(model, "*.query", rank=2)
    base = BertForSequenceClassification.from_pretrained(without_pooler, num_labels=3)
    reference = PeftModel.from_pretrained(base, nn.lora.save(model, tmp_path / "adapter"))
    assert error(model(ids), reference(to_torch(ids))[0]) < 1e-4


def test_lora_takes_pefts_names_for_layers():
    def attached(*patterns, config=configs.LLAMA):
        return nn.lora.attach(nove.models.build(config), patterns)

    assert attached("q_proj", "mlp.up_proj") == attached("*.q_proj", "*.up_proj")
    assert attached("all-linear") == attached("model")
    assert attached("all-linear", config=configs.CLASSIFIER) == attached(
        "bert", config=configs.CLASSIFIER
    )
    with pytest.raises(nove.StoreError, match="this model's are: q_proj"):
        attached("proj")


def test_all_linear_leaves_a_new_layer_to_train_whole(without_pooler):
    model = models.load(without_pooler, num_classes=3)
    assert "bert.pooler.dense" not in nn.lora.attach(model, "all-linear")
    assert model.bert.pooler.dense.weight.requires_grad


def test_a_new_head_does_not_unfreeze_the_embeddings_that_it_is_tied_to(tmp_path):
    model = models.load(models.save(scrambled(configs.BERT), tmp_path), head="fill-mask")
    nn.lora.attach(model, "query")
    assert not model.get_input_embeddings().weight.requires_grad
    assert model.cls.predictions.bias.requires_grad


_NEW = {"num_classes": 5}
_TUNED = encoder_configs.DISTILBERT | {"architectures": ["DistilBertForSequenceClassification"]}
# The config, the options of `load`, the adapted layers, and PEFT's class after "AutoPeftModel".
TASKS = {
    "gpt2": (configs.GPT2, {}, ["c_attn"], "ForCausalLM"),
    "qwen3": (configs.QWEN3 | {"pad_token_id": 0}, _NEW, ["q_proj"], "ForSequenceClassification"),
    "bert": (configs.BERT, {}, ["query"], "ForFeatureExtraction"),
    "a frozen head": (configs.CLASSIFIER, {}, ["query"], "ForSequenceClassification"),
    "an adapted head": (configs.CLASSIFIER, {}, ["query", "classifier"], ""),
    "tagger": (configs.TAGGER, _NEW, ["query"], "ForTokenClassification"),
    "distilbert": (encoder_configs.DISTILBERT, _NEW, ["q_lin"], "ForSequenceClassification"),
    "distilbert's own head": (_TUNED, {}, ["q_lin"], "ForSequenceClassification"),
    "bare qwen3": (configs.QWEN3, {"num_classes": 0}, ["q_proj"], "ForFeatureExtraction"),
    "roberta": (encoder_configs.ROBERTA, _NEW, ["query"], "ForSequenceClassification"),
    "vit": (encoder_configs.VIT, _NEW, ["query", "dense"], ""),
    "dinov2": (encoder_configs.DINOV2, _NEW, ["query", "fc1"], ""),
}


def test_an_adapter_names_its_base_model_and_task(tmp_path):
    folder = models.save(scrambled(configs.CLASSIFIER), tmp_path / "base")
    adapter = nn.lora.save(trained(folder, ["query"], []), tmp_path / "adapter")
    config = json.loads((adapter / "adapter_config.json").read_text())
    assert (config["base_model_name_or_path"], config["task_type"]) == (str(folder), "SEQ_CLS")
    assert "base_model.model.classifier.weight" in nove.load(adapter / "adapter_model.safetensors")


@pytest.mark.parity
@peft_warns
@pytest.mark.parametrize(("config", "options", "adapted", "task"), TASKS.values(), ids=TASKS)
def test_auto_peft_model_needs_only_the_adapter(config, options, adapted, task, tmp_path):
    import peft

    folder = models.save(scrambled(config), tmp_path / "base")
    model = trained(folder, adapted, ["layernorm_after"], **options)  # which is ViT's
    adapter = nn.lora.save(model, tmp_path / "adapter")
    head = {"num_labels": 5, "ignore_mismatched_sizes": True} if options is _NEW else {}
    theirs = getattr(peft, f"AutoPeftModel{task}").from_pretrained(adapter, **head).eval()
    name, x = next(iter(encoder_configs.inputs(config).items()))
    assert error(model(x), theirs(**{name: to_torch(x)})[0]) < 1e-4
    theirs.save_pretrained(tmp_path / "again")
    for each in adapter, tmp_path / "again":
        nn.lora.load(fresh := models.load(folder, **options), each)
        assert nove.equal(fresh(x), model(x))
