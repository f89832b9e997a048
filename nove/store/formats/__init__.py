"""Readers of other writers' formats. Each takes an `InputFile`, and gives a `Saved`. Internal."""
