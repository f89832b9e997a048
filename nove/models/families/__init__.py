"""The published architectures, a file for each. Internal."""
