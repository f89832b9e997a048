# Written by `python -m tests.make_stubs`.
from nove.nn import Buffer as Buffer
from nove.nn import Parameter as Parameter
from nove.nn import UninitializedBuffer as UninitializedBuffer
from nove.nn import UninitializedParameter as UninitializedParameter
from nove.nn.modules.lazy import is_lazy as is_lazy
