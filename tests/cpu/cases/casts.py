from nove.backend.dtypes import bfloat16


def cast(draw):
    for shape in (3, 5), (70, 71), (5, 9, 31, 33):
        yield draw(*shape), bfloat16.numpy_dtype
