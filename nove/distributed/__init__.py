"""Training across processes and machines, on MPI and NCCL. See docs/distributed.md."""

from nove.distributed import optim
from nove.distributed.batch_norm import SyncBatchNorm
from nove.distributed.collectives import (
    ReduceOp,
    all_gather,
    all_gather_into_tensor,
    all_gather_object,
    all_reduce,
    barrier,
    broadcast,
    broadcast_object_list,
    reduce,
    reduce_scatter_tensor,
)
from nove.distributed.optim import ZeroRedundancyOptimizer
from nove.distributed.parallel import DistributedDataParallel
from nove.distributed.sampler import DistributedSampler
from nove.distributed.world import (
    destroy_process_group,
    get_node_local_rank,
    get_rank,
    get_world_size,
    init_process_group,
    is_available,
    is_initialized,
)

__all__ = [
    "DistributedDataParallel", "DistributedSampler", "ReduceOp", "SyncBatchNorm",
    "ZeroRedundancyOptimizer", "all_gather", "all_gather_into_tensor", "all_gather_object",
    "all_reduce", "barrier", "broadcast", "broadcast_object_list", "destroy_process_group",
    "get_node_local_rank", "get_rank", "get_world_size", "init_process_group", "is_available",
    "is_initialized", "optim", "reduce", "reduce_scatter_tensor",
]  # fmt: skip
