import numpy as np
import pytest

import nove
from benchmarks.sweep import select, summary, table
from benchmarks.sweep_cases import Case, Result, difference
from benchmarks.sweep_ops import families

FAMILIES = families(nove)


@pytest.mark.parity
@pytest.mark.parametrize("family", FAMILIES)
def test_each_op_gives_pytorchs_results_at_the_small_size(family):
    import torch

    for name in FAMILIES[family].ops:
        cases = (Case(lib, families(lib)[family], name, "small") for lib in (nove, torch))
        assert difference(name, *(case.results() for case in cases)) is None, name


def test_a_call_gives_fresh_gradients():
    case = Case(nove, FAMILIES["arithmetic"], "mul-scalar", "small")
    assert nove.equal(case()[1], case()[1])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"values": np.array([1, 2.1])}, "gradient 1 is off by 0.1"),
        ({"values": np.array([1, np.nan])}, "gradient 1 is off by nan"),
        ({"shape": (1, 2)}, "gradient 1 is float32 (1, 2), not float32 (2,)"),
        ({"dtype": "float64"}, "gradient 1 is float64 (2,), not float32 (2,)"),
    ],
)
def test_the_check_tells_what_differs(change, message):
    right = Result((2,), "float32", np.array([1.0, 2.0]))
    assert difference("add", [right, right._replace(**change)], [right, right]).startswith(message)


def test_names_choose_families_ops_and_variants():
    names = select(FAMILIES, []) + list(FAMILIES)
    assert len(set(names)) == len(names)
    assert select(FAMILIES, ["sorting", "topk", "add"]) == [*FAMILIES["sorting"].ops, "add"]
    assert select(FAMILIES, ["argmax"]) == ["argmax-last", "argmax-first"]
    with pytest.raises(ValueError, match="sump is not an op"):
        select(FAMILIES, ["sump"])


def test_the_summary_has_the_means_the_slow_ops_and_the_failures():
    def cell(ratio):
        return {"nove": [0, ratio * 1e-5, 1], "torch": [1e-5]}

    rows = {
        "add": {"small": cell(1), "large": cell(2)},
        "elu": {"small": cell(4), "large": "the output is off"},
        "exp": {"small": cell(16), "large": cell(0.5)},
    }
    assert "| add | 10, 10 | 1.00 | 20, 10 | **2.00** |" in table(rows)
    assert summary(rows).splitlines() == [
        "- small: mean 7.00, geometric 4.00, over 3 ops.",
        "- large: mean 1.25, geometric 1.00, over 2 ops. Above 1.5 (1): add 2.00.",
        "- elu failed at large: the output is off",
    ]
