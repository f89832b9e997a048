"""Every stand-in on the GPU, given one bad argument at a time."""

import numpy as np
import pytest

from nove.backend.devices import as_device, move, to_host
from tests.cpu.bad_arguments import (
    assert_agree,
    mapped,
    outcome,
    smallest_accepted,
    with_one_fault,
)
from tests.cpu.cases import Draw
from tests.cuda.test_conformance import NEED_CUDNN, cases, every_stand_in

pytestmark = [pytest.mark.usefixtures("cuda"), pytest.mark.thorough]


def there(args):
    return mapped(lambda x: move(np.array(x), as_device("cuda")), args)


@every_stand_in
def test_a_bad_argument_gives_the_portable_result_or_an_error(kernel):
    def accepts(args):  # cuDNN may be missing
        stand_in = kernel.stand_ins["cuda"]
        return kernel.name in NEED_CUDNN or stand_in(*there(args)) is not NotImplemented

    for args in smallest_accepted(cases(kernel, Draw()), accepts):
        for case, bad in with_one_fault(args):
            found = outcome(kernel, there(bad), True, to_host)
            # An index out of range is skipped here, and raised by the op when the host next reads.
            if found is not None and outcome(kernel, mapped(np.copy, bad), False) is not None:
                assert_agree(found, outcome(kernel, there(bad), False, to_host), case)
