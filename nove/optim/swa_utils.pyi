# Written by `python -m tests.make_stubs`.
from nove.nn.modules.averaged_model import AveragedModel as AveragedModel
from nove.nn.modules.averaged_model import get_ema_avg_fn as get_ema_avg_fn
from nove.nn.modules.averaged_model import get_ema_multi_avg_fn as get_ema_multi_avg_fn
from nove.nn.modules.averaged_model import get_swa_avg_fn as get_swa_avg_fn
from nove.nn.modules.averaged_model import get_swa_multi_avg_fn as get_swa_multi_avg_fn
from nove.nn.modules.averaged_model import update_bn as update_bn
from nove.optim.cycles import SWALR as SWALR
