"""RWKV 4, 5, 6 and 7: recurrent language models, under the names of their published files."""
