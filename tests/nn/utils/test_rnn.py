import numpy as np
import pytest

import nove
from nove.errors import ArgumentError, ShapeError
from nove.nn.utils import rnn
from tests.op_table import case, ints, suite

R = "nn.utils.rnn"
PACKED = f"{R}.pack_padded_sequence(a, lib.tensor([2, 4, 1]), True, False)"

TestPacking = suite(
    case(PACKED, (3, 5, 2)),
    case(f"{R}.pack_padded_sequence(a, [3, 3, 1])", (3, 3)),
    case(f"{R}.pad_packed_sequence({PACKED})", (3, 5, 2)),
    case(f"{R}.pad_packed_sequence({PACKED}, True, -1.0, 6)", (3, 5)),
    case(f"{R}.pack_sequence([a, b], enforce_sorted=False)", (1, 2), (3, 2)),
    case(f"{R}.pad_sequence([a, b, c])", (1, 2), (3, 2), (0, 2)),
    case(f"{R}.pad_sequence([a, b], True, 7.0, 'left')", ints((2,), 5), ints((4,), 5), order=0),
)


@pytest.mark.parametrize("seed", range(10))
def test_padding_undoes_packing(seed, device):
    lengths = np.random.default_rng(seed).integers(1, 6, 7).tolist()
    sequences = [nove.randn(length, 2) for length in lengths]
    packed = rnn.pack_sequence(sequences, enforce_sorted=False).to(device)
    padded, found = rnn.pad_packed_sequence(packed._replace(unsorted_indices=None))
    assert found.tolist() == lengths
    assert padded.tolist() == rnn.pad_sequence(sequences).tolist()


def test_bad_input_is_refused():
    x = nove.ones(3, 2)
    for lengths, cause in ([1, 2], "decreasing"), ([4, 1], "from 1 to 3"), ([2, 0], "from 1 to 3"):
        with pytest.raises(ArgumentError, match=cause):
            rnn.pack_padded_sequence(x, lengths)
    with pytest.raises(ShapeError, match="one length for each"):
        rnn.pack_padded_sequence(x, [2, 2], batch_first=True)
    with pytest.raises(ArgumentError, match="total_length"):
        rnn.pad_packed_sequence(rnn.pack_padded_sequence(x, [3, 1]), total_length=2)
    with pytest.raises(ShapeError, match="batch_sizes"):
        rnn.pad_packed_sequence(rnn.PackedSequence(x, nove.tensor([1, 2])))


def test_unpacking_gives_the_sequences_back():
    sequences = [nove.randn(length, 2) for length in (1, 3, 2)]
    packed = nove.nn.utils.rnn.pack_sequence(sequences, enforce_sorted=False)
    unpacked = nove.nn.utils.rnn.unpack_sequence(packed)
    assert [x.tolist() for x in unpacked] == [x.tolist() for x in sequences]
