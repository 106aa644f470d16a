"""Runs jobs as a worker does, and is killed once a named piece of each has had its effect.

For each line "JOB_ID MODULE FUNCTION" on standard input it forks a worker, and prints that one's exit code.
"""

import os
import signal
import sys
from importlib import import_module

import django


def run_until_killed(job_id, module_name, name):
    module = import_module(module_name)
    real = getattr(module, name)

    def fatal(*args, **kwargs):
        real(*args, **kwargs)
        os.kill(os.getpid(), signal.SIGKILL)

    setattr(module, name, fatal)
    import_module("apps.jobs.runner").run_job(int(job_id))


if __name__ == "__main__":
    django.setup()
    for line in sys.stdin:
        if not (worker := os.fork()):
            run_until_killed(*line.split())
            sys.exit()
        print(os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1]), flush=True)
