import pytest

from nove.errors import ArgumentError
from nove.models.tokenizers.templates import render

HELLO = [{"role": "user", "content": "<é> {{ 1 + 1 }}"}]


def test_the_names_that_published_templates_use():
    template = (
        "{{ bos_token }}\n  {% for m in messages %}\n{% generation %}{{ m | tojson }}"
        "{% endgeneration %}{% break %}{% endfor %}{{ strftime_now('%%') }}"
    )
    expected = '<s>\n{"role": "user", "content": "<é> {{ 1 + 1 }}"}%'
    assert render(template, HELLO * 2, {"bos_token": "<s>"}) == expected


@pytest.mark.parametrize(
    ("template", "why"),
    [
        ("{{ messages.__class__.__name__ }}", "unsafe"),
        ("{{ messages.clear() }}", "unsafe"),
        ("{{ raise_exception('Roles must alternate') }}", "Roles must alternate"),
        ("{% if %}", "Expected an expression"),
    ],
)
def test_a_failing_template_gives_its_reason(template, why):
    with pytest.raises(ArgumentError, match=why):
        render(template, HELLO, {})


@pytest.mark.parametrize("messages", [[], "Hello", [{"role": "user"}], [{"content": "a"}], [3]])
def test_malformed_messages_are_refused(messages):
    with pytest.raises(ArgumentError, match="messages must be"):
        render("", messages, {})
