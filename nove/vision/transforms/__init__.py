"""Image transforms with torchvision's names and arguments. Random ones draw from nove's stream.

Most take a Pillow image or a tensor of shape (..., C, H, W). Sizes are (height, width).
"""

from nove.vision.transforms import autoaugment, functional, transforms, v2
from nove.vision.transforms.autoaugment import *
from nove.vision.transforms.transforms import *

__all__ = ["functional", "v2"]
__all__ += autoaugment.__all__
__all__ += transforms.__all__
