"""The generation loop: jobs, the KV cache, sampling and constraints. Internal."""
