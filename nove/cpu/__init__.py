"""Tuned CPU kernels: stand-ins for `nove.kernels`, compiled by Numba. Internal.

Elementwise work and reductions need no code here: `jit/codegen.py` generates their tasks from
formulas, and `loops.py` runs them over any strides. The other stand-ins are written by hand.

The stand-ins for `nove/kernels/<family>.py` are in `<family>.py` here. Each is a Python function
that allocates its results and starts one or more tasks:

    @task
    def _double_values(part: Part, x: Floats, y: Floats, size: int) -> None:
        start, stop = span(part, size, LANES)
        for i in range(start, stop, LANES):
            store(y + i, 2 * load(x + i, stop - i), stop - i)

    @stand_in(portable.double)
    def _double(x: Array) -> Array:
        y = empty(x.shape)
        _double_values(parts_for(x.size), row_major(x), y, x.size)
        return y

It is called only with arrays that have passed the kernel's `@expects`, so sizes agree and what it
writes is writable. `nove.compile` replays the tasks without that check and without the Python, so a
task that follows an index also tests it, and a stand-in looks at no value but a `flag`: see
`nove/backend/recorder.py`. Add its cases to `tests/cpu/cases/<family>.py`; the suites fail until
you do.

- A `@task` (`jit/tasks.py`) is called with a number of parts, which run on the pool without the
  GIL, in any order and perhaps one after another. Parts write to separate memory and never wait for
  each other. For a sum, give each part a row of its own and add the rows afterwards.
- Annotations are the types, so each function is compiled once: `int`, `bool`, `float` (64 bits),
  `Floats` and `Ints` (a row-major array or None, as a pointer), `View` (any strides), `Raw` (any
  dtype), `Arrays` (a tuple). For an array that is empty or does not fit, the stand-in declines.
- Compiled code has no arrays, bounds checks, allocation or exceptions. `part.scratch` is its own
  working memory. Add to a pointer with `p + n`; there is no `-` or `+=`.
- Tasks call `@inline` functions (small; compiled into each caller), `@routine`s (large; compiled
  once) and `@primitive`s (LLVM instructions). `jit/vector.py` and `jit/functions.py` have the
  vector vocabulary, `matmul/` the matrix product, and `layout.py` changes of memory order.
- Machine code is cached on disk under a digest of its file and of every file that this reaches by
  `from nove... import`, so write imports that way.
"""
