# Written by `python -m tests.make_stubs`.
from nove import autocast as autocast
from nove.compat.amp import custom_bwd as custom_bwd
from nove.compat.amp import custom_fwd as custom_fwd
from nove.optim.scaler import GradScaler as GradScaler
