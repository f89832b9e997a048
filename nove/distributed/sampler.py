"""`DistributedSampler`: one rank's share of each epoch."""

from collections.abc import Sized

from nove.backend.arguments import whole_number
from nove.data.sharded_sampler import ShardedSampler
from nove.distributed.collectives import checked_rank
from nove.distributed.world import get_rank, get_world_size


class DistributedSampler(ShardedSampler):
    """Every `num_replicas`-th index, from the `rank`-th on, of an order that all ranks share.

    The order depends on `seed` and the epoch: the one given to `set_epoch`, or if that is never
    called, the DataLoader's. Training needs equally many batches on all ranks, so the first few
    indices are repeated at the end, or with `drop_last` the last few are left out. With
    `pad=False` each index comes exactly once, as evaluation needs.
    """

    def __init__(
        self,
        dataset: Sized,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
        *,
        pad: bool = True,
    ) -> None:
        size = get_world_size() if num_replicas is None else num_replicas
        size = whole_number("num_replicas", size, least=1)
        rank = checked_rank("rank", get_rank() if rank is None else rank, size)
        super().__init__(dataset, size, rank, shuffle, seed, drop_last, pad)
