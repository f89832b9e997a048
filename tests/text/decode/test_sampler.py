import math

import numpy as np
import pytest

from nove.errors import ArgumentError, DTypeError
from nove.text.decode.sampler import Sampler
from nove.text.decode.settings import DEFAULTS, updated

SHARES = np.array([0.05, 0.4, 0.1, 0.25, 0.02, 0.18])
LOGITS = np.log(SHARES).astype(np.float32)


def sampler(seen=(), said=(), **settings):
    return Sampler(updated(DEFAULTS, {"seed": 0, **settings}), seen, said)


def only(weights, *kept):
    return weights * np.isin(np.arange(6), kept)


@pytest.mark.parametrize(
    ("settings", "weights"),
    [
        ({}, SHARES),
        ({"temperature": 0.5}, SHARES**2),
        ({"temperature": 2}, SHARES**0.5),
        ({"top_k": 3}, only(SHARES, 1, 3, 5)),
        ({"top_k": 100, "top_p": 1}, SHARES),
        ({"top_p": 0.85}, only(SHARES, 1, 2, 3, 5)),
        ({"top_p": 0.7}, only(SHARES, 1, 3, 5)),
        ({"top_k": 3, "top_p": 0.7}, only(SHARES, 1, 3)),
        ({"temperature": 0.5, "top_p": 0.7}, only(SHARES**2, 1, 3)),
        ({"logit_bias": {1: -math.inf, 4: math.log(10)}}, SHARES * [1, 0, 1, 1, 10, 1]),
    ],
    ids=lambda value: str(value) if isinstance(value, dict) else "",
)
def test_frequencies_fit_the_exact_distribution(settings, weights):
    draws, made = 4000, sampler(**{"temperature": 1, **settings})
    counts = np.bincount([made.draw(LOGITS) for _ in range(draws)], minlength=6)
    expected, possible = draws * weights / weights.sum(), weights > 0
    assert not counts[~possible].any()
    chi_squared = ((counts - expected)[possible] ** 2 / expected[possible]).sum()
    assert chi_squared < 20.5  # exceeded once in 1000, with 5 degrees of freedom


def test_penalties_count_the_right_tokens():
    shown = []
    made = sampler(
        seen=[0, 1, 3],
        said=[3, 3],
        repetition_penalty=2,
        presence_penalty=0.5,
        frequency_penalty=0.25,
        sampler=lambda logits, random: shown.append(logits.tolist()) or 2,
    )
    for _ in range(2):
        made.draw(np.array([4, -4, 6, 8, 1], np.float32))
    assert shown == [[2, -8, 6, 3, 1], [2, -8, 2.25, 3, 1]]


@pytest.mark.parametrize(
    "settings", [{"temperature": 0}, {"top_k": 1}, {"top_p": 1e-9}], ids=lambda s: next(iter(s))
)
def test_the_narrowest_settings_take_the_first_of_the_best(settings):
    made = sampler(**settings)
    assert {made.draw(np.array([0, 3, 3, 1], np.float32)) for _ in range(30)} == {1}


def test_a_tiny_temperature_does_not_overflow():
    assert sampler(temperature=5e-324).draw(LOGITS) == 1


def test_banned_tokens_cannot_be_drawn():
    allowed = np.arange(6) == 4
    assert sampler().draw(LOGITS, allowed) == 4
    with pytest.raises(ArgumentError, match="No token is left"):
        sampler(logit_bias={4: -math.inf}).draw(LOGITS, allowed)
    for token in 1, 6, -2:
        with pytest.raises(ArgumentError, match="banned or does not exist"):
            sampler(sampler=lambda *_, token=token: token).draw(LOGITS, allowed)
    with pytest.raises(DTypeError, match="token id"):
        sampler(sampler=lambda *_: 1.0).draw(LOGITS)


@pytest.mark.parametrize(
    "settings",
    [
        {"max_tokens": 0},
        {"max_tokens": 2.5},
        {"temperature": -1},
        {"temperature": math.nan},
        {"temperature": None},
        {"top_k": 0},
        {"top_k": True},
        {"top_p": 0},
        {"top_p": 1.1},
        {"repetition_penalty": 0},
        {"presence_penalty": math.inf},
        {"logit_bias": {"a": 1}},
        {"logit_bias": {1: math.inf}},
        {"seed": -1},
        {"stop": [""]},
        {"stop": [3]},
        {"keep_last": 0},
        {"temprature": 1},
        {"sampler": max, "top_k": 3},
        {"grammar": "a", "json_schema": {}},
    ],
    ids=str,
)
def test_a_bad_setting_is_named(settings):
    with pytest.raises(ArgumentError, match=next(iter(settings))):
        updated(DEFAULTS, settings)


def test_a_call_displaces_a_default_of_the_other_kind():
    base = updated(DEFAULTS, {"sampler": max, "grammar": "a"})
    merged = updated(base, {"top_k": 2, "json_schema": {}})
    assert (merged["sampler"], merged["grammar"], merged["json_schema"]) == (None, None, {})


@pytest.mark.filterwarnings("error")
def test_a_bias_below_the_range_of_float32_is_a_ban():
    assert sampler(temperature=0, logit_bias={1: -1e300}).draw(LOGITS) == 3
