"""`python writers.py FOLDER`: one process for each [task, lease, token] on standard input. Prints each save's fate.

For the middle third of its saves, the kernel fails a process's writes past a small offset, as a full disk would.
"""

import json
import multiprocessing
import resource
import signal
import sys
from pathlib import Path

from gateway.model.errors import GatewayError
from gateway.model.transport import Call
from gateway.service.service import Service
from gateway.settings import load_settings

SAVES = 18


def write(task, lease, token):
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    _, unlimited = resource.getrlimit(resource.RLIMIT_FSIZE)
    outcomes = []
    with Service(load_settings(Path(sys.argv[1]))) as service:
        service.sequencer.start()
        all_ready.wait(120)
        for step in range(SAVES):
            resource.setrlimit(resource.RLIMIT_FSIZE, (6000 if step // (SAVES // 3) == 1 else unlimited, unlimited))
            call = Call("save", {"task": task}, {"state": [task, step], "lease": lease})
            try:
                outcomes.append(service.call(call, service.authenticate(token), "local")["checkpoint_id"])
            except GatewayError as error:
                outcomes.append([error.status, error.code])
    return outcomes


if __name__ == "__main__":
    work, forking = json.load(sys.stdin), multiprocessing.get_context("fork")
    all_ready = forking.Barrier(len(work))
    with forking.Pool(len(work)) as pool:
        print(json.dumps(pool.starmap(write, work, chunksize=1)))
