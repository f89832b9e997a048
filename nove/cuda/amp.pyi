# Written by `python docs/make_api.py`.
from nove.compat.amp import GradScaler as GradScaler
from nove.compat.amp import autocast as autocast
from nove.compat.amp import custom_bwd as custom_bwd
from nove.compat.amp import custom_fwd as custom_fwd
