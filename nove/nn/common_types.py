"""The names by which code for PyTorch annotates a layer's sizes and ratios."""

from nove.ops.resize import OutputSize, Scales
from nove.ops.windows import Sizes

_size_any_t = _size_1_t = _size_2_t = _size_3_t = _size_4_t = _size_5_t = _size_6_t = Sizes
_size_any_opt_t = _size_2_opt_t = _size_3_opt_t = OutputSize
_ratio_any_t = _ratio_2_t = _ratio_3_t = Scales
