"""Portable kernels: arrays in, arrays out, the same code on every device. Internal.

Each is the definition of its operation. `@expects` states what it asks of its arrays, in the terms
of `nove/backend/contract.py`, and the table checks that on every call.
"""
