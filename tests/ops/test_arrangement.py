import nove
from tests.op_table import WIDE, case, ints, suite

TestArrangement = suite(
    case("lib.dstack([a, a]), lib.column_stack([a, b]), a.hsplit(3), a.rot90()", (2, 3), (2,)),
    case("a.diag_embed(1, 0, 2), lib.block_diag(a, b), lib.cartesian_prod(b, b)", (2, 1), (2,)),
    case(
        "lib.combinations(a), lib.broadcast_tensors(a, a[:, None])",
        (3,),
        dtypes=WIDE,
    ),
    case(
        "lib.unravel_index(a, (3, 4)), a.argwhere(), lib.vander(a, 3), lib.triu_indices(3, 4, 1)",
        ints((5,), 12),
        order=0,
    ),
    case(
        "lib.atleast_1d(a[0, 0]), lib.atleast_3d(a), a.diagflat(1), a.fliplr(), a.flipud()",
        (2, 1),
    ),
    case("a.vsplit(2), a[None].dsplit([1]), a.split_with_sizes([1, 1], 1), a.ravel()", (2, 2)),
    case("lib.tril_indices(3, 2, -1, device=a.device)", (), order=0),
    in_databases=True,
)


def test_new_takes_sizes_or_data(device):
    x = nove.ones(1, dtype=nove.int32, device=device)
    made = x.new(2, 3), x.new([2, 3]), x.new(nove.Size([4])), x.new()
    assert [tuple(y.shape) for y in made] == [(2, 3), (2,), (4,), (0,)]
    assert {(y.dtype, y.device) for y in made} == {(x.dtype, x.device)}
