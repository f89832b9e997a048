# Written by `python -m tests.make_stubs`.
from nove.func.functional import hessian as hessian
from nove.func.functional import hvp as hvp
from nove.func.functional import jacobian as jacobian
from nove.func.functional import jvp as jvp
from nove.func.functional import vhp as vhp
from nove.func.functional import vjp as vjp
