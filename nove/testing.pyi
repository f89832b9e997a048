# Written by `python docs/make_api.py`.
from nove.compat.testing import assert_close as assert_close
