import subprocess
import sys
from pathlib import Path

import pytest

import nove
from nove.text import Pipeline, Runtime
from tests.models.configs import error
from tests.text import small

pytestmark = pytest.mark.parity

GPT2, SMOL = "distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "The naïve café on the corner of the street had"


def their_model(name):
    import transformers

    return transformers.AutoModelForCausalLM.from_pretrained(name, dtype="float32").eval()


def their_tokens(model, prompt, **options):
    import torch

    ids = torch.tensor([prompt])
    out = model.generate(ids, attention_mask=torch.ones_like(ids), do_sample=False, **options)
    return out[0, len(prompt) :].tolist()


@pytest.mark.parametrize("name", [GPT2, SMOL])
def test_greedy_tokens_and_cached_logits_of_a_published_model(name):
    import transformers

    pipe, tokenizer = Pipeline(name), transformers.AutoTokenizer.from_pretrained(name)
    out, prompt = pipe.generate(PROMPT, temperature=0), tokenizer(PROMPT).input_ids
    assert len(out.tokens) == 64
    assert out.tokens == their_tokens(their_model(name), prompt, max_new_tokens=64)
    assert out.text == tokenizer.decode(out.tokens, clean_up_tokenization_spaces=False)
    session = pipe.session()
    parts = [prompt, out.tokens[:9], *([token] for token in out.tokens[9:16])]
    cached = nove.cat([session.feed(part, all_logits=True) for part in parts])
    assert error(cached, small.logits_of(pipe.model, session.tokens)) < 1e-4


@pytest.mark.parametrize("penalty", [1.0, 1.3])
def test_greedy_tokens_of_a_random_phi(tmp_path, penalty):
    pipe = Pipeline(small.folder(tmp_path, "phi"), repetition_penalty=penalty, **small.ENDLESS)
    options = {"max_new_tokens": 64, "suppress_tokens": [2], "repetition_penalty": penalty}
    expected = their_tokens(their_model(tmp_path), pipe.encode(PROMPT), **options)
    assert pipe.generate(PROMPT).tokens == expected


def test_chat_prompts_and_a_prepared_file_of_smollm2(tmp_path):
    import transformers

    runtime, tokenizer = Runtime(), transformers.AutoTokenizer.from_pretrained(SMOL)
    runtime.reload(SMOL, dtype=nove.bfloat16, quant="int8")
    pipe = Pipeline(runtime.save(tmp_path))
    lent = Pipeline(pipe.model, tokenizer)
    question = [{"role": "user", "content": "What is the capital of France?"}]
    earlier = [{"role": "user", "content": " é\n"}, {"role": "assistant", "content": "{{ 1 }}"}]
    for messages in question, [{"role": "system", "content": "Be brief."}, *earlier, *question]:
        expected = tokenizer.apply_chat_template(messages, add_generation_prompt=True)
        for each in pipe, lent:
            assert each.encode(each.chat_prompt(messages)) == expected["input_ids"]
    answer = pipe.chat(question, temperature=0)
    assert "Paris" in answer.text
    assert answer.finish_reason == "stop"
    settings = {"seed": 1, "max_tokens": 24}
    assert pipe.generate(PROMPT, **settings).tokens == runtime.generate(PROMPT, **settings).tokens


def test_distilgpt2_has_special_tokens_that_its_files_do_not_name():
    import transformers

    template = "{{ bos_token }}{{ messages[0].content }}{{ eos_token }}"
    pipe, messages = Pipeline(GPT2, chat_template=template), [{"role": "user", "content": PROMPT}]
    tokenizer = transformers.AutoTokenizer.from_pretrained(GPT2)
    expected = tokenizer.apply_chat_template(messages, chat_template=template)["input_ids"]
    assert pipe.encode(pipe.chat_prompt(messages)) == expected


def test_peft_loads_the_adapter_of_the_example(tmp_path):
    import peft
    import torch

    text = tmp_path / "text.txt"
    text.write_text("ROMEO: the cat sat on the mat, my lord.\n" * 30)
    script = Path(nove.__file__).parent.parent / "examples" / "lora.py"
    flags = ["--folder", tmp_path / "adapter", "--steps", "4", "--length", "24"]
    subprocess.run([sys.executable, script, text, *flags], check=True, capture_output=True)
    pipe, base = Pipeline(GPT2, lora=tmp_path / "adapter"), their_model(GPT2)
    ids = pipe.encode(PROMPT)
    ours = pipe.session().feed(ids, all_logits=True)
    with torch.no_grad():
        assert error(ours, base(torch.tensor([ids])).logits[0]) > 1e-2
        with pytest.warns(UserWarning, match="fan_in_fan_out"):  # GPT-2's layers are transposed
            adapted = peft.PeftModel.from_pretrained(base, tmp_path / "adapter")
        assert error(ours, adapted(torch.tensor([ids])).logits[0]) < 1e-4
