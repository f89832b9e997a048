"""The Trainer, and how its runs resume. Internal."""
