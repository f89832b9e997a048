# Written by `python -m tests.make_stubs`.
from nove.compat.amp import GradScaler as GradScaler
from nove.compat.amp import autocast as autocast
from nove.compat.amp import custom_bwd as custom_bwd
from nove.compat.amp import custom_fwd as custom_fwd
