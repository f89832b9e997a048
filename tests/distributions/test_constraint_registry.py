import numpy as np
import pytest

import nove
from nove.distributions import ReshapeTransform, biject_to, constraints, transform_to
from tests.distributions.cases import attempt, with_gradients
from tests.fingerprints import fingerprint_test

SETS = [
    "real", "positive", "greater_than(2.0)", "less_than(-1.0)", "unit_interval",
    "interval(-2.0, 3.0)", "independent(positive, 1)", "simplex",
]  # fmt: skip
CASES = [
    *((onto, name) for onto in ("biject_to", "transform_to") for name in SETS),
    ("transform_to", "lower_cholesky"),
    ("transform_to", "positive_definite"),
]


def mapped(lib, case, device="cpu"):
    constraint = eval(case[1], dict(vars(lib.distributions.constraints)))
    transform = getattr(lib.distributions, case[0])(constraint)
    values = np.random.default_rng(0).standard_normal((2, 3, 3))
    y = transform(x := lib.tensor(values, device=device, requires_grad=True))
    assert constraint.check(y).all()
    stretch = attempt(lambda: transform.log_abs_det_jacobian(x, y))
    return with_gradients(lib, {"y": y, "x": transform.inv(y), "stretch": stretch}, [x])


test_fingerprint = fingerprint_test(mapped, CASES, lambda case: ("constraint", case))


@pytest.mark.parametrize("case", CASES)
def test_devices_agree(case):
    for (*_, one), (*_, other) in zip(
        mapped(nove, case), mapped(nove, case, "strict"), strict=True
    ):
        np.testing.assert_allclose(one, other, 1e-10, 1e-10)


def test_what_has_no_transform_is_refused():
    with pytest.raises(NotImplementedError, match=r"transform_to .* an integer"):
        transform_to(constraints.boolean)
    with pytest.raises(NotImplementedError, match=r"biject_to .* lower triangle"):
        biject_to(constraints.lower_cholesky)
    with pytest.raises(ValueError, match="vectors"):
        biject_to(constraints.simplex).forward_shape(())
    with pytest.raises(ValueError, match="ends in"):
        ReshapeTransform((2, 3), (6,))(nove.ones(3, 2))
