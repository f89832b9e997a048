"""The processor that Numba compiles for, which NUMBA_CPU_NAME and NUMBA_CPU_FEATURES can set."""

import sys
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np
from numba.core.codegen import get_host_cpu_features

TRIPLE: str = llvm.get_process_triple()
_NAME: str = numba.config.CPU_NAME or llvm.get_host_cpu_name()
_FEATURES: str = numba.config.CPU_FEATURES
if _FEATURES is None:
    _FEATURES = get_host_cpu_features()
_ENABLED = _FEATURES.split(",")

X86 = TRIPLE.startswith("x86_64")
ARM = TRIPLE.startswith(("aarch64", "arm64"))
AVX2 = "+avx2" in _ENABLED
AVX512 = "+avx512f" in _ENABLED
HALF_CASTS = ARM or "+f16c" in _ENABLED
BFLOAT16_PAIRS = AVX512 and "+avx512bf16" in _ENABLED

LANES = 16 if AVX512 else 8 if "+avx" in _ENABLED else 4
"""The float32 values in one vector."""

REGISTERS = 32 if AVX512 or ARM else 16
"""The number of vector registers."""

_INTERPRETER = sys.version, getattr(sys, "abiflags", ""), object.__basicsize__, tuple.__basicsize__
_LIBRARIES = np.__version__, numba.__version__, llvm.llvm_version_info
IDENTITY = f"{_INTERPRETER} {_LIBRARIES} {TRIPLE} {_NAME} {_FEATURES}"
"""Everything besides the source that machine code depends on. Objects' layouts are compiled in."""


def target_machine() -> Any:
    """LLVM's code generator for this processor, with the settings that Numba gives it."""
    placement = "static" if X86 else "pic" if TRIPLE.startswith("ppc") else "default"
    return llvm.Target.from_triple(TRIPLE).create_target_machine(
        _NAME, _FEATURES, opt=2, reloc=placement, codemodel="jitdefault", jit=True
    )


def second_level_cache() -> int:
    """The bytes of a core's second-level cache. Only Linux tells, and 1 MiB is usual."""
    try:
        size = Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text()
    except OSError:
        return 1 << 20
    return int(size.rstrip("K\n")) << 10
