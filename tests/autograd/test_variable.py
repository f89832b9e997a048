import pytest

import nove
from nove.autograd import Variable
from nove.errors import DTypeError


def test_a_variable_is_a_detached_tensor():
    x = nove.ones(2, requires_grad=True) * 2
    plain, trained = Variable(x), Variable(x, requires_grad=True)
    assert type(plain) is nove.Tensor and not plain.requires_grad
    assert trained.is_leaf and trained.requires_grad
    plain[0] = 5
    assert x.tolist() == [5, 2]
    assert isinstance(x, Variable) and not isinstance([1], Variable)
    with pytest.warns(UserWarning, match="no_grad"):
        Variable(x, volatile=True)
    with pytest.raises(DTypeError, match="list"):
        Variable([1])
