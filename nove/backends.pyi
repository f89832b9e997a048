# Written by `python -m tests.make_stubs`.
from nove.compat.backends import cuda as cuda
from nove.compat.backends import cudnn as cudnn
from nove.compat.backends import mkl as mkl
from nove.compat.backends import mkldnn as mkldnn
from nove.compat.backends import mps as mps
from nove.compat.backends import openmp as openmp
