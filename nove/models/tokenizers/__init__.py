"""Tokenizers and chat templates. Internal."""
