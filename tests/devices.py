"""The devices that the suites run on besides the CPU. "cuda" is a GPU, or the mock of one."""

import nove
import tests.strict_device  # noqa: F401  (registers the device)

HAS_GPU = nove.cuda.is_available()
ACCELERATORS = ["strict", "cuda"] if HAS_GPU else ["strict"]
