"""`random_scripts FOLDER FIRST:END`: those seeds of the Trainer's random scripts, on each rank."""

import sys
import warnings
from pathlib import Path

from nove import distributed as dist
from tests.train.trainer.test_random_scripts import check

folder, seeds = Path(sys.argv[1]), sys.argv[2]
warnings.filterwarnings("ignore", "The schedule was made for another optimizer")
dist.init_process_group()
for seed in range(*map(int, seeds.split(":"))):
    print(f"Seed {seed}", flush=True)
    check(seed, folder / str(seed))
print(f"Seeds {seeds} ended alike")
