import pytest
from nove.nn.modules.utils import consume_prefix_in_state_dict_if_present as consume_prefix

from nove import nn
from nove.errors import ArgumentError


def test_a_wrappers_prefix_comes_off_the_keys_and_the_versions():
    layer, versions = nn.Linear(2, 2), []
    layer.register_load_state_dict_pre_hook(lambda *args: versions.append(args[3]["version"]))
    consume_prefix(state := nn.DataParallel(layer).state_dict(), "module.")
    assert list(state) == ["weight", "bias"]
    layer.load_state_dict(state)
    assert versions == [1]


def test_keys_that_would_collide_are_refused():
    with pytest.raises(ArgumentError, match="two keys"):
        consume_prefix(state := {"module.a": 1, "a": 2}, "module.")
    assert state == {"module.a": 1, "a": 2}
