# Written by `python docs/make_api.py`.
from nove import autocast as autocast
from nove.optim.scaler import GradScaler as GradScaler
