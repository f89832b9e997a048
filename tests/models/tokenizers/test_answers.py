import itertools

import pytest

from nove.errors import ArgumentError
from nove.models.tokenizers.tokenizer import Tokenizer
from tests.text import small

PROMPT = "{% if add_generation_prompt %}<s>assistant\n{% endif %}"
TURN = "<s>{{ m.role }}\n{{ m.content | trim }}{{ m.tool_calls | default('') }}</s>{{ '\n' }}"
PLAIN = "{% for m in messages %}" + TURN + "{% endfor %}"
TEMPLATES = {
    "plain": PLAIN + PROMPT,
    "a last end token": PLAIN + PROMPT + "{{ '' if add_generation_prompt else '<pad>' }}",
    "the system text in the last question": (
        "{% for m in messages[1:] %}{{ messages[0].content if loop.revindex <= 2 else '' }}"
        + TURN
        + "{% endfor %}"
        + PROMPT
    ),
    "marked": (
        "{% for m in messages %}<s>{{ m.role + '\n' }}{% if m.role == 'assistant' %}"
        "{% generation %}{{ m.content | trim }}</s>{% endgeneration %}"
        "{% else %}{{ m.content }}</s>{% endif %}{% endfor %}"
    ),
}


def turns(*pairs):
    return [{"role": role, "content": content} for role, content in pairs]


TALK = turns(
    ("system", "be a cat"),
    ("user", "the cat"),
    ("assistant", " the cat "),  # the same words as the question
    ("user", "assistant\né?"),
    ("assistant", "é </s> sat"),
)
CALLED = [TALK[1], TALK[2] | {"tool_calls": ["add"]}, *turns(("tool", "3"), ("assistant", "a"))]
RESULT_IN_THE_CALL = (
    "{% for m in messages if m.role != 'tool' %}{{ m.content }}"
    "{% if m.tool_calls %}{{ messages[loop.index].content }}{% endif %}</s>{% endfor %}"
)


def answers(template, messages, **keywords):
    tokenizer = Tokenizer(small.tokenizer())
    tokenizer.chat_template = template
    row = tokenizer.encode_conversation(messages, **keywords)
    keywords.pop("max_length", None)
    whole = tokenizer.apply_chat_template(messages, **keywords)["input_ids"]
    assert row["input_ids"] == whole[: len(row["labels"])]
    runs = itertools.groupby(row["labels"], lambda label: label >= 0)
    return [tokenizer.decode(list(run)) for learnt, run in runs if learnt]


@pytest.mark.parametrize("name", TEMPLATES)
def test_labels_are_on_the_answers_and_their_end_tokens(name):
    assert answers(TEMPLATES[name], TALK) == ["the cat</s>", "é </s> sat</s>"]


def test_what_the_template_adds_to_the_last_answer_is_learnt_unless_the_prompt_has_it():
    template = (
        "{% for m in messages %}<s>{{ m.role + '\n' }}"
        "{{ '[think]' if loop.last and m.role == 'assistant' else '' }}{{ m.content }}</s>"
        "{% endfor %}" + PROMPT + "{{ '[think]' if add_generation_prompt and quick else '' }}"
    )
    assert answers(template, TALK) == [" the cat </s>", "[think]é </s> sat</s>"]
    assert answers(template, TALK, quick=True)[1] == "é </s> sat</s>"


@pytest.mark.parametrize("checks", [False, True])
def test_a_call_of_a_tool_is_an_answer_and_its_result_is_not(checks):
    check = (
        "{% for m in messages if m.role == 'tool' and not messages[1].tool_calls %}"
        "{{ raise_exception('No call') }}{% endfor %}"
    )
    template = check * checks + "{{ tools | tojson }}" + PLAIN + PROMPT
    messages = turns(("user", "add"), ("assistant", ""), ("tool", "3"), ("assistant", "It is 3"))
    messages[1]["tool_calls"] = ["add"]
    assert answers(template, messages, tools=[{"name": "add"}]) == ["['add']</s>", "It is 3</s>"]


def test_an_answer_of_weight_0_and_a_cut_end_have_no_labels():
    talk = [*TALK[:2], TALK[2] | {"weight": 0}, *TALK[3:]]
    assert answers(TEMPLATES["plain"], talk) == ["é </s> sat</s>"]
    assert answers(TEMPLATES["plain"], TALK, max_length=50) == ["the cat</s>"]


@pytest.mark.parametrize(
    ("template", "messages", "keywords", "why"),
    [
        (PLAIN, TALK[:2], {}, 'no answer by the role "assistant"'),
        (PLAIN, TALK, {"max_length": 3}, "in its first 3 tokens"),
        (PLAIN, TALK, {"tools": [{"name": "add"}]}, "does not use tools"),
        (PLAIN, TALK, {"tools": [print]}, "JSON schemas"),
        (PLAIN, TALK, {"enable_thinking": False}, "does not use enable_thinking"),
        ("{{ messages[0].content }}", TALK, {}, "answer in message 2"),
        (TEMPLATES["marked"], CALLED, {}, "leaves tool_calls out"),
        (RESULT_IN_THE_CALL, CALLED, {}, "answer in message 1"),
        (PLAIN, [{"from": "gpt", "value": "a"}], {}, "messages must be"),
    ],
)
def test_what_could_not_be_learnt_is_refused(template, messages, keywords, why):
    with pytest.raises(ArgumentError, match=why):
        answers(template, messages, **keywords)
