"""Runs a job as a worker does, and is killed once a named piece of it has had its effect.

Usage: python -m tests.apps.lifecycle.dying_worker JOB_ID MODULE FUNCTION
"""

import os
import signal
import sys
from importlib import import_module

import django

if __name__ == "__main__":
    job_id, module_name, name = sys.argv[1:]
    django.setup()
    module = import_module(module_name)
    real = getattr(module, name)

    def fatal(*args, **kwargs):
        real(*args, **kwargs)
        os.kill(os.getpid(), signal.SIGKILL)

    setattr(module, name, fatal)
    import_module("apps.jobs.runner").run_job(int(job_id))
