# Written by `python docs/make_api.py`.
from nove.vision.transforms import CenterCrop as CenterCrop
from nove.vision.transforms import Compose as Compose
from nove.vision.transforms import InterpolationMode as InterpolationMode
from nove.vision.transforms import Lambda as Lambda
from nove.vision.transforms import Normalize as Normalize
from nove.vision.transforms import RandomCrop as RandomCrop
from nove.vision.transforms import RandomHorizontalFlip as RandomHorizontalFlip
from nove.vision.transforms import RandomResizedCrop as RandomResizedCrop
from nove.vision.transforms import RandomVerticalFlip as RandomVerticalFlip
from nove.vision.transforms import Resize as Resize
from nove.vision.transforms import ToTensor as ToTensor
