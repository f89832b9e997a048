"""Small random language models, and tokenizers trained on a few lines."""

import functools
import json

import tokenizers
from tokenizers import decoders, pre_tokenizers, trainers

import nove
from nove import models
from tests.models import configs

TOKENS = 320
CORPUS = ["the cat sat on the mat", "naïve café, 日本語 🙂", '{"name": "the end", "age": 12}'] * 3
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}assistant: {% endif %}"
)
CONFIGS = {
    "gpt2": configs.GPT2 | {"vocab_size": TOKENS, "n_positions": 160},
    "llama": configs.LLAMA | {"vocab_size": TOKENS, "max_position_embeddings": 160},
    "phi": configs.PHI | {"vocab_size": TOKENS, "max_position_embeddings": 160},
    "rwkv": {
        "model_type": "rwkv_lm",
        "version": 7,
        "vocab_size": TOKENS,
        "hidden_size": 32,
        "head_size": 16,
        "num_hidden_layers": 2,
        "eos_token_id": 2,
    },
}
SPECIALS = ["<pad>", "<s>", "</s>"]
ENDLESS = {"temperature": 0, "logit_bias": {2: -nove.inf}}


@functools.cache
def tokenizer():
    """Byte-level, as GPT-2's. It has fewer tokens than the models have rows."""
    made = tokenizers.Tokenizer(tokenizers.models.BPE())
    made.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    made.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=TOKENS - 20,
        special_tokens=SPECIALS,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    made.train_from_iterator(CORPUS, trainer)
    return made


def spaced_tokenizer():
    """As Llama 2's: a start token, a mark for spaces that decoding strips, and spare bytes."""
    pieces = [*SPECIALS, *(f"<0x{n:02X}>" for n in range(256)), *"▁thecas", "▁t", "▁c"]
    vocabulary = {piece: token for token, piece in enumerate(pieces)}
    model = tokenizers.models.BPE(vocabulary, [("▁", "t"), ("▁", "c")], byte_fallback=True)
    made = tokenizers.Tokenizer(model)
    made.add_special_tokens(SPECIALS)
    made.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    steps = decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()
    made.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    made.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", None, [("<s>", 1)])
    return made


def t5_tokenizer():
    """As T5's: a unigram model, a mark before each word, and an end token."""
    pieces = [*SPECIALS, *"▁thecasnoy0123456789", "▁the", "▁cat", "▁yes", "▁no"]
    made = tokenizers.Tokenizer(tokenizers.models.Unigram([(piece, -1.0) for piece in pieces], 1))
    made.add_special_tokens(SPECIALS)
    splitters = [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    made.pre_tokenizer, made.decoder = pre_tokenizers.Sequence(splitters), decoders.Metaspace()
    made.post_processor = tokenizers.processors.TemplateProcessing("$A </s>", None, [("</s>", 2)])
    return made


def model(family="llama", seed=0, **changes):
    nove.manual_seed(seed)
    made = models.build(CONFIGS[family] | changes).eval()
    with nove.no_grad():
        for tensor in made.parameters():
            tensor += 0.1 * nove.randn_like(tensor)
    return made


def pipeline(family="llama", seed=0, **options):
    options.setdefault("device", "cpu")
    return nove.text.Pipeline(model(family, seed), tokenizer(), **options)


def folder(path, family="llama", seed=0):
    """A checkpoint's folder with a tokenizer and a chat template."""
    models.save(model(family, seed), path)
    tokenizer().save(str(path / "tokenizer.json"))
    options = {"chat_template": TEMPLATE, "bos_token": "<s>", "eos_token": {"content": "</s>"}}
    (path / "tokenizer_config.json").write_text(json.dumps(options))
    return path


def adapter(path, seed, family="llama"):
    adapted = model(family)
    nove.manual_seed(seed)
    nove.nn.lora.attach(adapted, ["*.q_proj", "*.v_proj"], rank=2)
    for name, tensor in adapted.named_parameters():
        if "lora_B" in name:
            nove.nn.init.normal_(tensor, std=0.1)
    return nove.nn.lora.save(adapted, path)


def saying(tokens):
    """A sampler that gives these tokens in turn."""
    left = iter(tokens)
    return lambda logits, random: next(left)


def logits_of(module, tokens):
    """Every position's logits, with no cache."""
    with nove.no_grad():
        return module(nove.tensor([tokens], device=next(module.parameters()).device))[0].cpu()
