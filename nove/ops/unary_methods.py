"""Written by `python docs/make_api.py`."""

from nove.ops.op import Method


class UnaryMethods:
    """For type checkers: the methods that `nove.ops.unary` gives `Tensor`."""

    abs: Method
    abs_: Method
    acos: Method
    acos_: Method
    acosh: Method
    acosh_: Method
    asin: Method
    asin_: Method
    asinh: Method
    asinh_: Method
    atan: Method
    atan_: Method
    atanh: Method
    atanh_: Method
    ceil: Method
    ceil_: Method
    cos: Method
    cos_: Method
    cosh: Method
    cosh_: Method
    deg2rad: Method
    deg2rad_: Method
    erf: Method
    erf_: Method
    erfinv: Method
    erfinv_: Method
    exp: Method
    exp_: Method
    exp2: Method
    exp2_: Method
    expm1: Method
    expm1_: Method
    floor: Method
    floor_: Method
    frac: Method
    frac_: Method
    log: Method
    log_: Method
    log10: Method
    log10_: Method
    log1p: Method
    log1p_: Method
    log2: Method
    log2_: Method
    rad2deg: Method
    rad2deg_: Method
    reciprocal: Method
    reciprocal_: Method
    relu: Method
    relu_: Method
    rsqrt: Method
    rsqrt_: Method
    sigmoid: Method
    sigmoid_: Method
    sign: Method
    sign_: Method
    sin: Method
    sin_: Method
    sinc: Method
    sinc_: Method
    sinh: Method
    sinh_: Method
    sqrt: Method
    sqrt_: Method
    tan: Method
    tan_: Method
    tanh: Method
    tanh_: Method
    trunc: Method
    trunc_: Method
