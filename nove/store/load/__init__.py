"""The one path by which a store is filled, with a file for each stage. Internal."""
