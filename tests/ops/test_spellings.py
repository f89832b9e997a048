import subprocess
import sys
from importlib import import_module

import pytest

import nove
from nove.compat.paths import DEFERRED, DEFERRED_METHODS
from nove.ops.spellings import MADE


def test_an_alias_has_the_method_and_the_in_place_form_of_its_op():
    x = nove.tensor([1.0, 2.0])
    assert nove.multiply(x, 2).tolist() == x.multiply(2).tolist() == [2, 4]
    assert x.greater_equal_(2) is x
    assert (x.tolist(), x.dtype) == ([0, 1], nove.float32)
    assert "concatenate" not in MADE  # `cat` is no method


@pytest.mark.parametrize("home", DEFERRED)
def test_the_tables_list_what_a_deferred_file_defines(home):
    module = import_module(f"nove.{home}")
    families = [value for name, value in vars(module).items() if name.endswith("Methods")]
    methods = [name for each in families for name, value in vars(each).items() if callable(value)]
    assert DEFERRED[home].split() == module.__all__
    assert DEFERRED_METHODS.get(home, "").split() == sorted(methods)


def test_a_file_loads_at_the_first_use_of_a_function_a_method_or_an_operator():
    code = f"""if True:
        import sys, nove
        assert not any(f"nove.{{home}}" in sys.modules for home in {[*DEFERRED]})
        x = nove.tensor([3, 1, 2])
        print((x << 1).tolist(), nove.Tensor.median(x), x.take(x[1]), nove.kron(x, x[1]).tolist())
        print(x.double().lgamma_()[1].item(), x.unsqueeze_(0).shape)
    """
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert output == "[6, 2, 4] tensor(2) tensor(1) [3, 1, 2]\n0.0 nove.Size([1, 3])\n"
