"""The Checkpointer, and the folders that it writes. Internal."""
