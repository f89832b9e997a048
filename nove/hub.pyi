# Written by `python -m tests.make_stubs`.
from nove.compat.hub import download_url_to_file as download_url_to_file
from nove.compat.hub import get_dir as get_dir
from nove.compat.hub import load_state_dict_from_url as load_state_dict_from_url
from nove.compat.hub import set_dir as set_dir
