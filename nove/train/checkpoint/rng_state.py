"""The three random streams, as JSON."""

from __future__ import annotations

import json
import random
from typing import Any

import numpy as np

from nove.backend.random import current_stream


def read_streams() -> dict[str, Any]:
    """Where nove's, NumPy's and Python's streams are."""
    states = {
        "nove": current_stream().get_state().tobytes().hex(),
        "numpy": np.random.get_state(legacy=False),
        "python": random.getstate(),
    }
    return json.loads(json.dumps(states, default=np.ndarray.tolist))


def write_streams(states: dict[str, Any]) -> None:
    """Go back to what `read_streams` gave."""
    np.random.set_state(states["numpy"])
    version, words, gaussian = states["python"]
    random.setstate((version, tuple(words), gaussian))
    current_stream().set_state(np.frombuffer(bytes.fromhex(states["nove"]), np.uint8))
