import nove
from nove.ops.spellings import MADE


def test_an_alias_has_the_method_and_the_in_place_form_of_its_op():
    x = nove.tensor([1.0, 2.0])
    assert nove.multiply(x, 2).tolist() == x.multiply(2).tolist() == [2, 4]
    assert x.greater_equal_(2) is x
    assert (x.tolist(), x.dtype) == ([0, 1], nove.float32)
    assert "concatenate" not in MADE  # `cat` is no method
