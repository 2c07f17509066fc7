"""Clean up after the gateway, however it ends: `python _watchdog.py FOLDER`.

Only the gateway holds the other end of stdin, so the kernel closes it even on SIGKILL. That holds on every system and
whichever thread started OPA, unlike PR_SET_PDEATHSIG. On POSIX, OPA is in this process's group from its first instant.
"""

import os
import signal
import sys

if __name__ == "__main__":
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_IGN)
    told = sys.stdin.buffer.read()

    import contextlib
    import shutil
    import time

    if sys.platform == "win32" and told:
        with contextlib.suppress(OSError):
            os.kill(int(told), signal.SIGTERM)
    for _ in range(20):  # OPA may be making its socket, or on Windows still holding its files
        shutil.rmtree(sys.argv[1], ignore_errors=True)
        if not os.access(sys.argv[1], os.F_OK):
            break
        time.sleep(0.05)
    if sys.platform != "win32":
        os.killpg(os.getpid(), signal.SIGKILL)
