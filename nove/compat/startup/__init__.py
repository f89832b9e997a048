"""`nove run` puts this folder on PYTHONPATH, so each Python process runs its `sitecustomize`."""
