# Written by `python -m tests.make_stubs`.
from multiprocessing import Pool as Pool
from multiprocessing import Process as Process
from multiprocessing import Queue as Queue
from multiprocessing import get_context as get_context
from multiprocessing import set_start_method as set_start_method
from nove.compat.processes import ProcessContext as ProcessContext
from nove.compat.processes import spawn as spawn
