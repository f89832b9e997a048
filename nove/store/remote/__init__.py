"""Object storage and whatever else fsspec reaches. `files/storage.py` is the way in."""
