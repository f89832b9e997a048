import inspect
import json
import pickle
import random

import numpy as np
import pandas as pd
import pytest

import nove
from nove import models
from nove.errors import ArgumentError, DTypeError, ShapeError
from nove.models.tokenizers.tokenizer import Tokenizer, tokenizer_files, tokenizer_of
from nove.models.tokenizers.world import VOCABULARY
from tests.models import configs
from tests.models.tokenizers.test_world import vocabulary
from tests.text import small

WORDS = "[PAD] [UNK] [CLS] [SEP] [MASK] the cat sat on mat ##s a".split()  # noqa: SIM905


def write(folder, files):
    folder.mkdir()
    for name, data in files.items():
        (folder / name).write_bytes(data)
    return folder


@pytest.fixture
def bert(tmp_path):
    """An older folder, with only vocab.txt."""
    models.save(models.build(configs.BERT), tmp_path / "bert")
    (tmp_path / "bert" / "vocab.txt").write_text("\n".join(WORDS))
    return models.load(tmp_path / "bert")


def test_a_model_reads_a_padded_batch_from_its_own_tokenizer(bert):
    batch = bert.tokenizer(["The cats sat", "a"], ["mat", "dog"], padding=True, return_tensors="pt")
    assert batch["input_ids"].tolist() == [[2, 5, 6, 10, 7, 3, 9, 3], [2, 11, 3, 1, 3, 0, 0, 0]]
    assert batch["token_type_ids"].tolist() == [[0] * 6 + [1, 1], [0, 0, 0, 1, 1, 0, 0, 0]]
    assert batch.attention_mask.sum(1).tolist() == [8, 5]
    assert batch.word_ids(0) == [None, 0, 1, 1, 2, None, 0, None]
    assert batch.sequence_ids(1) == [None, 0, None, 1] + [None] * 4
    assert bert(**batch.to("cpu")).shape == (2, 8, 32)


def test_a_folder_gives_the_tokenizer_that_its_model_has(bert):
    assert Tokenizer(bert.folder)("a", "cat") == bert.tokenizer("a", "cat")


def test_settings_take_effect_and_are_saved_or_else_refused(bert, tmp_path):
    tokenizer = bert.tokenizer
    tokenizer.padding_side = tokenizer.truncation_side = "left"
    tokenizer.pad_token_id = tokenizer.mask_token_id
    with pytest.raises(AttributeError, match="add_eos_token"):
        tokenizer.add_eos_token = True
    saved = models.load(models.save(bert, tmp_path / "saved"))
    for each in bert, saved, pickle.loads(pickle.dumps(bert)):
        batch = each.tokenizer(["the cat sat", "a"], padding=True, truncation=True, max_length=4)
        assert batch["input_ids"] == [[2, 6, 7, 3], [4, 2, 11, 3]]


def test_a_model_with_no_tokenizer_has_no_such_attribute(tmp_path):
    built = models.build(configs.LLAMA)
    for model in built, models.load(models.save(built, tmp_path)):
        assert not hasattr(model, "tokenizer")
        assert "forward" in dict(inspect.getmembers(model))


def test_the_names_of_computed_attributes_stay_free_for_members():
    model = models.build(configs.BERT)
    model.preprocess, model.tokenizer = nove.nn.Linear(1, 1), nove.nn.Identity()
    model.register_buffer("labels", nove.arange(3))
    assert model.state_dict().keys() >= {"preprocess.weight", "labels"}
    assert isinstance(model.tokenizer, nove.nn.Identity) and model.labels.tolist() == [0, 1, 2]


def test_without_return_tensors_there_are_lists(bert):
    tokenizer = tokenizer_of(bert)
    assert tokenizer("cat", padding="max_length", max_length=4)["input_ids"] == [2, 6, 3, 0]
    assert tokenizer("cat")["input_ids"] == tokenizer.encode("cat") == [2, 6, 3]
    assert tokenizer(pd.Series(["cat", ""]))["input_ids"] == [[2, 6, 3], [2, 3]]
    assert tokenizer("cat", return_tensors="np")["input_ids"].shape == (1, 3)
    assert tokenizer(["cats", "sat"], is_split_into_words=True).word_ids() == [None, 0, 0, 1, None]
    assert tokenizer.decode([2, 6, 10, 3]) == "[CLS] cats [SEP]"
    assert tokenizer.batch_decode(nove.tensor([[2, 6, 3]]), skip_special_tokens=True) == ["cat"]
    assert tokenizer.convert_tokens_to_ids(tokenizer.convert_ids_to_tokens([6, 4])) == [6, 4]
    assert (tokenizer.mask_token_id, tokenizer.bos_token_id, len(tokenizer)) == (4, None, 12)


def test_truncation_keeps_the_special_tokens_and_defaults_to_the_models_context(bert):
    tokenizer = tokenizer_of(bert)
    assert tokenizer("cat " * 99, truncation=True)["input_ids"] == [2, *[6] * 14, 3]
    assert len(tokenizer("cat " * 99)["input_ids"]) == 101
    options = {"truncation": "only_second", "max_length": 7, "stride": 1, "padding": "max_length"}
    windows = tokenizer("a", "the cat sat on", return_overflowing_tokens=True, **options)
    assert windows["input_ids"] == [[2, 11, 3, 5, 6, 7, 3], [2, 11, 3, 7, 8, 3, 0]]
    assert windows["overflow_to_sample_mapping"] == [0, 0]


@pytest.mark.parametrize(
    ("args", "options", "why"),
    [
        ([["a", float("nan")]], {}, "not the float nan"),
        ([[]], {}, "no texts"),
        ([["a", "a"], ["a"]], {}, "2 texts, and 1"),
        ([["a", "a a"]], {"return_tensors": "pt"}, "padding=True"),
        (["a"], {"max_length": 4}, "truncation=True"),
        (["a"], {"padding": "yes"}, "padding must be one of"),
        (["a a"], {"truncation": True, "max_length": 2}, "no room"),
        (["a a a"], {"padding": "max_length", "max_length": 3}, "Truncate"),
        (["a"], {"is_split_into_words": True}, "list of words"),
        (["\ud800"], {}, "Unicode"),
    ],
)
def test_bad_calls_are_refused(bert, args, options, why):
    with pytest.raises((ArgumentError, DTypeError, ShapeError), match=why):
        tokenizer_of(bert)(*args, **options)


def test_pad_collates_labels_of_each_kind():
    tokenizer = Tokenizer(small.tokenizer())
    tokenizer.pad_token = "<s>"

    def padded(*labels):
        rows = zip([[5, 6, 7], np.array([8])], labels, strict=True)
        return tokenizer.pad([{"input_ids": ids, "labels": label} for ids, label in rows])

    assert padded(1, 0)["input_ids"].tolist() == [[5, 6, 7], [8, 1, 1]]
    assert padded(1, 0)["labels"].tolist() == [1, 0]
    assert padded([1, 2, 3], [4])["labels"].tolist() == [[1, 2, 3], [4, -100, -100]]
    assert padded([1], [4, 5])["labels"].tolist() == [[1, -100], [4, 5]]
    assert padded([1.0, 0.0], [0.0, 1.0])["labels"].dtype is nove.float32
    tokenizer.padding_side = "left"
    assert padded([1, 2, 3], [4])["attention_mask"].tolist() == [[1, 1, 1], [0, 0, 1]]
    assert tokenizer.pad(tokenizer(["a", "a"]), pad_to_multiple_of=8)["input_ids"].shape == (2, 8)


@pytest.mark.parametrize("seed", range(5))
def test_packing_keeps_every_text_whole_and_apart(seed):
    rng, tokenizer = random.Random(seed), Tokenizer(small.tokenizer())
    texts = [[rng.randrange(50) for _ in range(rng.randint(1, 16))] for _ in range(20)]
    rows = tokenizer.pack(({"input_ids": ids} for ids in texts), 16)
    assert len(rows) <= 1.3 * sum(map(len, texts)) / 16 + 1
    model, found = configs.scrambled(configs.LLAMA), []
    batch = tokenizer.pad(rows)
    labels = batch.pop("labels")
    for row, logits, targets in zip(rows, model(**batch), labels.tolist(), strict=True):
        starts = [n for n, position in enumerate(row["position_ids"]) if position == 0]
        for start, end in zip(starts, [*starts[1:], len(row["input_ids"])], strict=True):
            found.append(ids := row["input_ids"][start:end])
            assert targets[start:end] == [-100, *ids[1:]]
            assert configs.error(logits[start:end], model(nove.tensor([ids]))[0]) < 1e-5
    assert sorted(found) == sorted(texts)
    with pytest.raises(ShapeError, match="Row 1 has 17 tokens"):
        tokenizer.pack([{"input_ids": [1]}, {"input_ids": [1] * 17}], 16)


def test_changes_reach_the_saved_files_and_new_pipelines_but_not_older_ones(tmp_path):
    model = models.load(small.folder(tmp_path / "model"))
    before = nove.text.Pipeline(model)
    assert tokenizer_files(model).keys() >= {"tokenizer.json", "tokenizer_config.json"}
    tokenizer = model.tokenizer = tokenizer_of(model)
    assert tokenizer.add_tokens(["<tool>", "</s>"], special_tokens=True) == 1
    tokenizer.pad_token, tokenizer.chat_template = "<pad>", "{{ messages[0].content }}é"
    new = [len(tokenizer) - 1]
    assert nove.text.Pipeline(model).encode("<tool>") == new != before.encode("<tool>")
    saved = Tokenizer(write(tmp_path / "saved", tokenizer_files(model)))
    for copy in saved, pickle.loads(pickle.dumps(tokenizer)):
        assert (copy.encode("<tool>"), copy.pad_token_id, copy.eos_token) == (new, 0, "</s>")
        assert copy.apply_chat_template([{"role": "user", "content": "a"}], tokenize=False) == "aé"


def test_only_a_changed_tokenizer_replaces_one_that_the_user_has_saved(tmp_path):
    model, users = models.load(small.folder(tmp_path / "model")), small.spaced_tokenizer()
    out = write(tmp_path / "out", {"tokenizer.json": users.to_str().encode()})
    assert model.tokenizer.encode("the cat") != users.encode("the cat").ids
    assert Tokenizer(models.save(model, out)).encode("the cat") == users.encode("the cat").ids
    model.tokenizer.add_tokens("<end>", special_tokens=True)
    model.tokenizer.eos_token = "<end>"
    end = model.tokenizer.eos_token_id
    assert Tokenizer(models.save(model, out)).encode("<end>") == [end]
    assert json.loads((out / "generation_config.json").read_text())["eos_token_id"] == [2, end]


def test_an_older_folder_of_merges_gives_the_same_ids(tmp_path):
    small.tokenizer().model.save(str(tmp_path))
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "GPT2Tokenizer"}')
    assert Tokenizer(tmp_path).encode("the cat é") == small.tokenizer().encode("the cat é").ids
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "BartTokenizer"}')
    with pytest.raises(FileNotFoundError, match="cannot make one for BartTokenizer"):
        Tokenizer(tmp_path)


def test_a_world_vocabulary_labels_answers(tmp_path):
    (tmp_path / VOCABULARY).write_bytes(vocabulary())
    tokenizer = Tokenizer(tmp_path)
    tokenizer.chat_template = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
    turns = [{"role": "user", "content": "€é"}, {"role": "assistant", "content": "é€"}]
    tokenizer.chat_template += "{{ 'assistant: ' * add_generation_prompt }}"
    labels = tokenizer.encode_conversation(turns)["labels"]
    assert tokenizer.decode([n for n in labels if n >= 0]) == "é€"


def test_a_second_template_serves_conversations_with_tools(tmp_path):
    small.folder(tmp_path)
    named = {
        "default": "{{ messages | length }}",
        "tool_use": "{{ tools[0].name }}{{ messages|length }}",
    }
    listed = [{"name": name, "template": text} for name, text in named.items()]
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"chat_template": listed}))
    model = models.load(tmp_path)
    model.tokenizer = tokenizer_of(model)
    tokenizer = Tokenizer(write(tmp_path / "saved", tokenizer_files(model)))
    hello = [{"role": "user", "content": "a"}]
    assert tokenizer.apply_chat_template(hello, tokenize=False) == "1"
    assert tokenizer.apply_chat_template(hello, return_dict=False) == tokenizer.encode("1")
    assert tokenizer.apply_chat_template(hello, [{"name": "add"}], tokenize=False) == "add1"


PUBLISHED = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/all-mpnet-base-v2",
    "distilbert/distilbert-base-uncased",
    "FacebookAI/roberta-base",
    "dslim/bert-base-NER",
    "google-t5/t5-small",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
]


@pytest.mark.parity
@pytest.mark.parametrize("name", PUBLISHED)
def test_published_tokenizers_give_transformers_batches(name, tmp_path):
    import transformers

    from nove.models.tokenizers.tokenizer import _files

    try:
        ours = Tokenizer(name)
    except FileNotFoundError as error:
        pytest.skip(str(error))
    saved = write(tmp_path / "saved", _files(ours._tokenization, ours))
    texts = ["Héllo, World!  Two spaces.", "東京 is far " * 9, ""]
    for place in name, saved:
        theirs = transformers.AutoTokenizer.from_pretrained(place)
        assert (ours.pad_token_id, len(ours)) == (theirs.pad_token_id, len(theirs))
        for args in [texts], [texts[:2], texts[1::-1]]:
            options = {"padding": True, "truncation": True, "max_length": 21}
            expected = theirs(*args, **options)
            for field, values in ours(*args, **options).items():
                assert values == expected[field], field
