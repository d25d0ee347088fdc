"""The `crank` command, which also logs its number of trio tasks on SIGUSR1."""

import os
import signal

import trio

from crank.cli import main


def log_tasks(*_):
    os.write(2, b"tasks living: %d\n" % trio.lowlevel.current_statistics().tasks_living)


if __name__ == "__main__":
    signal.signal(signal.SIGUSR1, log_tasks)
    main(prog_name="crank")
