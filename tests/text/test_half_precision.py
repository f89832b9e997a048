import copy
import pickle

import pytest

import nove
from nove import nn
from nove.text import Pipeline
from tests.text import small

TOKENS = list(range(3, 12))


@pytest.mark.parametrize("family", small.CONFIGS)
def test_no_layer_changes_its_class(family):
    model = small.pipeline(family, dtype=nove.bfloat16).model
    plain = small.model(family)
    assert list(map(type, model.modules())) == list(map(type, plain.modules()))
    assert list(model.state_dict()) == list(plain.state_dict())


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_computes_the_same(duplicate):
    model = small.pipeline(dtype=nove.bfloat16).model
    assert small.logits_of(duplicate(model), TOKENS).equal(small.logits_of(model, TOKENS))


@pytest.mark.parametrize("dtype", [nove.bfloat16, nove.float16, nove.float32], ids=str)
def test_another_pipeline_can_be_made_from_its_model(dtype):
    first = small.pipeline(dtype=nove.bfloat16).model
    ours, theirs = (
        Pipeline(model, small.tokenizer(), dtype=dtype).model
        for model in (first, small.model().bfloat16())
    )
    assert {m.weight.dtype for m in ours.modules() if type(m) is nn.Linear} == {dtype}
    found = small.logits_of(ours, TOKENS)
    assert found.dtype is nove.float32 and found.equal(small.logits_of(theirs, TOKENS))
