import copy

import pytest

import nove
import nove.nn.functional as F
from nove import models, nn, optim
from nove.errors import ArgumentError, DTypeError, ShapeError
from tests.models import configs
from tests.models.configs import TOKENS, error, example, padding, scrambled


def each(table):
    return pytest.mark.parametrize("config", table.values(), ids=table)


@each(configs.ALL)
def test_a_model_learns_on_every_device(config, device):
    model, x = models.build(config, device=device), example(config, device)
    target = nove.randn(model(x).shape).to(device)
    optimizer, losses = optim.Adam(model.parameters(), 1e-2), []
    for _ in range(6):
        optimizer.zero_grad()
        loss = F.mse_loss(model(x), target)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < 0.9 * losses[0]
    assert all(p.grad is not None or name[:6] == "pooler" for name, p in model.named_parameters())


@each(configs.ALL)
def test_the_head_reads_the_features(config):
    model, x = scrambled(config), example(config)
    heads = [
        getattr(model, name) for name in ("fc", "classifier", "lm_head") if hasattr(model, name)
    ]
    head = heads[0] if heads else nn.Identity()
    assert nove.equal(head(model.forward_features(x)), model(x))
    assert nove.equal(copy.deepcopy(model)(x), model(x))


@each(configs.ALL)
def test_half_precision_stays_near_float32(config):
    model, x = scrambled(config), example(config)
    half = models.build(config, model.store, dtype=nove.bfloat16).eval()
    assert {param.dtype for param in half.parameters()} == {nove.bfloat16}
    out = half(x.bfloat16() if x.is_floating_point() else x)
    assert out.dtype == nove.bfloat16
    assert 0 < error(out, model(x)) < 0.1
    with nove.autocast("cpu"):
        mixed = model(x)
    assert 0 < error(mixed, model(x)) < 0.1


@each(configs.DECODERS | {"bert": configs.BERT})
def test_padding_on_either_side_changes_nothing(config, device):
    model, ids, mask = scrambled(config).to(device), example(config, device), padding().to(device)
    out = model(ids, attention_mask=mask, position_ids=(mask.cumsum(1) - 1).clamp(min=0))
    assert out.isfinite().all()
    assert error(out[1, :-3], model(ids[1:2, :-3])[0]) < 1e-5
    assert error(out[2, 4:], model(ids[2:, 4:])[0]) < 1e-5


@pytest.mark.parametrize(
    ("config", "rates"),
    [
        (configs.CLASSIFIER, "hidden_dropout_prob attention_probs_dropout_prob classifier_dropout"),
        (configs.GPT2, "resid_pdrop embd_pdrop attn_pdrop"),
        (configs.LLAMA, "attention_dropout"),
        (configs.PHI, "resid_pdrop embd_pdrop attention_dropout"),
    ],
)
def test_each_dropout_acts_in_training_only(config, rates):
    ids, none = example(config), config | dict.fromkeys(rates.split(), 0)
    plain = models.build(none)
    assert nove.equal(plain(ids), plain(ids))
    for rate in rates.split():
        model = models.build(none | {rate: 0.5}, plain.store)
        assert error(model(ids), plain(ids)) > 0.01
        assert nove.equal(model.eval()(ids), plain(ids))


class GrowingCache:
    def __init__(self):
        self.layers = {}

    def attend(self, layer_index, query, key, value, scale, window):
        kept = self.layers.setdefault(layer_index, [])
        kept.append((key, value))
        keys, values = (nove.cat(parts, 2) for parts in zip(*kept, strict=True))
        new, total = query.shape[2], keys.shape[2]
        mask = nove.ones(new, total).tril(total - new).bool()
        return F.scaled_dot_product_attention(
            query, keys, values, mask, scale=scale, enable_gqa=True
        )


@each(configs.DECODERS)
def test_a_cache_stands_in_for_attention(config):
    model, ids, cache = scrambled(config), example(config), GrowingCache()
    pieces = [
        model.forward_features(ids[:, a:b], position_ids=nove.arange(a, b)[None], cache=cache)
        for a, b in [(0, 5), (5, 6), (6, 9)]
    ]
    assert error(model.forward_head(nove.cat(pieces, 1)), model(ids)) < 1e-5
    assert (list(cache.layers), model.context_length, model.vocab_size) == ([0, 1], 16, TOKENS)
    with pytest.raises(ArgumentError, match="position_ids"):
        model.forward_features(ids, cache=cache)


@each(configs.TEXT)
def test_a_vocabulary_grows(config, tmp_path):
    model, ids = scrambled(config), example(config)
    before, count = model(ids), len(list(model.parameters()))
    model.store.freeze()
    model.resize_token_embeddings(TOKENS + 3)
    assert error(model(ids)[..., : before.shape[-1]], before) < 1e-6
    assert [param.requires_grad for param in model.parameters()] == [False] * count
    again = models.load(models.save(model, tmp_path))
    assert again.vocab_size == model.vocab_size == TOKENS + 3
    assert nove.equal(again(ids + 3), model(ids + 3))
    assert config["vocab_size"] == TOKENS
    with pytest.raises(ArgumentError, match="only grow"):
        model.resize_token_embeddings(TOKENS)


def test_a_new_token_is_as_likely_as_the_mean_one():
    model = scrambled(configs.PHI)
    model.resize_token_embeddings(TOKENS + 1)
    logits = model(example(configs.PHI))
    assert error(logits[..., -1], logits[..., :-1].mean(-1)) < 1e-5


@each(configs.TEXT)
def test_bad_inputs_are_named(config):
    model, ids = models.build(config), example(config)
    with pytest.raises(ShapeError, match=r"\(batch, length\).*\(9,\)"):
        model(ids[0])
    with pytest.raises(ShapeError, match="at least 1 token"):
        model(ids[:, :0])
    with pytest.raises(ShapeError, match=r"attention_mask has shape \(3, 8\)"):
        model(ids, attention_mask=padding(8))
    with pytest.raises(IndexError, match="not added to scores"):
        model(ids, attention_mask=(padding() - 1) * 1e4)
    with pytest.raises(DTypeError, match="input_ids must be a tensor, not list"):
        model([[1, 2]])
    with pytest.raises(IndexError, match=str(TOKENS)):
        model(nove.tensor([[TOKENS]]))


@each({"gpt2": configs.GPT2, "bert": configs.BERT})
def test_learned_positions_run_out(config):
    with pytest.raises(ShapeError, match=r"17 tokens.*holds 16"):
        models.build(config)(nove.ones(1, 17, dtype=nove.int64))


def test_a_frozen_backbone_does_not_move():
    model = scrambled(configs.RESNET).train()
    model.store.freeze()
    model.store.unfreeze("fc")
    before = model.store.snapshot()
    model(example(configs.RESNET)).square().sum().backward()
    optim.SGD(model.parameters(), 0.1).step()
    moved = [k for k, v in model.store.state_dict().items() if not nove.equal(v, before[k])]
    assert moved == ["fc.weight", "fc.bias"]


def test_a_trained_store_is_the_backbone_of_another_model(tmp_path):
    trained, images = scrambled(configs.RESNET), example(configs.RESNET)
    trained.store.save(tmp_path)
    other = nn.Sequential(models.build(configs.RESNET, num_classes=0), nn.Linear(16, 2)).eval()
    other[0].store.transfer(tmp_path, skip="fc")
    assert nove.equal(other[0](images), trained.forward_features(images))
