# Written by `python -m tests.make_stubs`.
from nove.compat.testing import assert_close as assert_close
