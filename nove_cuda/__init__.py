"""The "cuda" device: nove's backend for CuPy, and stand-ins for `nove.kernels`. Internal.

The stand-ins for `nove/kernels/<family>.py` are in `<family>.py` here, and their CUDA source is in
`source/`. Elementwise work, copies, reductions and gathers are generated instead, by `codegen.py`
and `loops.py`. CuPy is imported only when the device is first used. See docs/contributing.md
for how to add a kernel.
"""
