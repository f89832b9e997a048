# Written by `python docs/make_api.py`.
from nove.nn.modules.averaged_model import AveragedModel as AveragedModel
from nove.nn.modules.averaged_model import get_ema_multi_avg_fn as get_ema_multi_avg_fn
