# Written by `python docs/make_api.py`.
from nove.ops.signal_windows import bartlett as bartlett
from nove.ops.signal_windows import blackman as blackman
from nove.ops.signal_windows import cosine as cosine
from nove.ops.signal_windows import exponential as exponential
from nove.ops.signal_windows import gaussian as gaussian
from nove.ops.signal_windows import general_cosine as general_cosine
from nove.ops.signal_windows import general_hamming as general_hamming
from nove.ops.signal_windows import hamming as hamming
from nove.ops.signal_windows import hann as hann
from nove.ops.signal_windows import kaiser as kaiser
from nove.ops.signal_windows import nuttall as nuttall
