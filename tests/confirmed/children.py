"""Runs code in a child process, so that a test can watch it die."""

import faulthandler
import os
import resource
import signal
import sys
import traceback

SECONDS = 120


def fate(action):
    """How `action` ends in a fork: "returned", "raised", or the name of the signal that kills it.

    Call this before the framework has computed anything, since a fork has none of its threads.
    """
    sys.stdout.flush()
    sys.stderr.flush()
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status < 0:
            return signal.Signals(-status).name
        return {100: "returned", 101: "raised"}.get(status, f"exited with {status}")
    status = 101
    try:
        faulthandler.disable()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.alarm(SECONDS)
        action()
        status = 100
    except BaseException:
        traceback.print_exc()
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(status)
