# Written by `python docs/make_api.py`.
from nove.compat.switches import current_accelerator as current_accelerator
from nove.cuda import device_count as device_count
from nove.cuda import empty_cache as empty_cache
from nove.cuda import is_available as is_available
from nove.cuda import max_memory_allocated as max_memory_allocated
from nove.cuda import memory_allocated as memory_allocated
from nove.cuda import memory_reserved as memory_reserved
from nove.cuda import reset_peak_memory_stats as reset_peak_memory_stats
from nove.cuda import synchronize as synchronize
