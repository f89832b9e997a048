import re

import pytest

import nove
from tests.models.configs import BERT

tokenizers = pytest.importorskip("tokenizers")

from examples import finetune_text  # noqa: E402


def read(tmp_path, content, **columns):
    (tmp_path / "rows.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return finetune_text.read_csv(tmp_path / "rows.csv", **columns)


@pytest.mark.parametrize(
    "content",
    [
        'text,label\n"Café, now",a\nno,b\n',
        "\ufeffText;Category\r\nCafé, now;a\r\n;\r\nno ; b\r\n\r\n",
        'sep=\t\nid\tlabel\ttext\t\n1\ta\t"Café,\nnow"\t\n2\tb\tno\t',
        'Exported rows,\n,\ntext, label\n"Café, now", "a"\nno, b\n',
    ],
)
def test_a_csv_as_spreadsheets_save_it(content, tmp_path):
    assert read(tmp_path, content) == [("Café, now", "a"), ("no", "b")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("text,label\nCafé,a\n".encode("cp1252"), "CSV UTF-8"),
        ("text,label\nyes,a\n".encode("utf-16"), "CSV UTF-8"),
        ("sentence,label\nyes,a\n", "--text-column"),
        ("text,label\nyes, please,a\n", "line 2 has more cells"),
        ('text,label\nno,b\n"yes,a\nno,b\n', "line 3 has no label"),
        ("text,label\nyes,a\nno,A\n", "line 3 spells 'a' as 'A'"),
        ("text,label\n", "no rows"),
        ('text,label\nok,a\n"one,a\ntwo,b\nthree,a\na 12" record,b\n', "line 3 has a quote"),
        ('text,label\nok,a\n"one, two,a\ntwo,b\nthree,a\nfour",b\n', "line 3 has a quote"),
        ('text,label\n"one,a\ntwo,b\nthree,c\nfour",d\n', "line 2 has a quote"),
        ('label\ttext\nb\tok\na\t"one\nb\ttwo\n', "line 3 has a quote"),
        ('label,text\nb,ok\na,"one\nb,two, three"\n', "line 3 has a quote"),
        pytest.param('text,label\n"one,a\n' + "two,b\n" * 30000, "line 2 has a quote", id="long"),
    ],
)
def test_an_unclear_csv_gets_its_reason(content, message, tmp_path):
    with pytest.raises(SystemExit, match=message):
        read(tmp_path, content)


def test_a_text_may_have_quotes_and_line_breaks(tmp_path):
    content = 'text,label\n"Hi, Bob\nsay ""yes"", a\nor no",b\n"Dear Al,\nno",a\na 12" record,b\n'
    texts = ['Hi, Bob say "yes", a or no', "Dear Al, no", 'a 12" record']
    assert read(tmp_path, content) == list(zip(texts, "bab", strict=True))


def test_the_head_and_the_encoder_are_trained(tmp_path, capsys):
    words = ["?", "good", "bad", "very"]
    vocabulary = tokenizers.models.WordLevel({word: n for n, word in enumerate(words)}, "?")
    tokenizer = tokenizers.Tokenizer(vocabulary)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    before, base, out = nove.models.build(BERT), tmp_path / "base", tmp_path / "out"
    tokenizer.save(str(nove.models.save(before, base) / "tokenizer.json"))
    rows = [f"{'very ' * (n % 3)}{word},{word}" for n in range(20) for word in ("good", "bad")]
    (tmp_path / "rows.csv").write_text("\n".join(["text,label", *rows]))

    finetune_text.main([str(tmp_path / "rows.csv"), "--model", str(base), "--out", str(out)])
    assert "Encoder too: test accuracy 100.00%" in capsys.readouterr().out
    name = "encoder.layer.0.attention.self.query.weight"
    assert not nove.equal(nove.models.load(out).bert.store[name], before.store[name])
    finetune_text.main(["--out", str(out), "--predict", "very good", "bad"])
    assert re.match(r"very good: good \(.*\nbad: bad \(", capsys.readouterr().out)
