# Written by `python docs/make_api.py`.
from nove.signal import windows as windows
