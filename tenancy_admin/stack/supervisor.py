"""Starts services in stages, restarts any that die, and stops them all in reverse."""

import contextlib
import signal
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass

from tenancy_admin.stack.errors import StackError
from tenancy_admin.stack.folder import DataFolder
from tenancy_admin.stack.roster import Entry, Roster, birth, stop_orphans
from tenancy_admin.stack.service import POLL_SECONDS, START_SECONDS, Service

FIRST_DELAY_SECONDS = 0.5
LONGEST_DELAY_SECONDS = 30.0
# A service that ran this long was not in a crash loop.
STEADY_SECONDS = 60


def say(message: str) -> None:
    # A closed terminal or a full disk must not get in the way of looking after the services.
    with contextlib.suppress(OSError):
        print(message, file=sys.stderr, flush=True)


def clear_up(folder: DataFolder) -> None:
    """After a supervisor that was killed. The folder must be claimed."""
    if orphans := stop_orphans(folder):
        say(f"Stopped what the last run left behind: {', '.join(orphans)}")


def restart_delay(last_delay: float, ran_for: float) -> float:
    if not last_delay or ran_for >= STEADY_SECONDS:
        return FIRST_DELAY_SECONDS
    return min(last_delay * 2, LONGEST_DELAY_SECONDS)


class _StopRequested(Exception):
    pass


@dataclass
class _Child:
    service: Service
    launched_at: float = 0
    started: bool = False
    restarts: int = 0
    delay: float = 0
    restart_at: float | None = None

    def has_started(self) -> bool:
        return self.service.has_started(deadline=self.launched_at + START_SECONDS)


class Supervisor:
    def __init__(self, folder: DataFolder) -> None:
        self._folder = folder
        self._roster = Roster.of_this_process()
        self._stages: list[list[Service]] = []
        self._tended: list[_Child] = []
        self._stop_requested = False

    @contextlib.contextmanager
    def in_charge(self, *, for_a_task: bool = False) -> Iterator[None]:
        """Within this block a signal ends the block, and however it ends, nothing is left running.

        A signal is how `up` ends. A task that it cuts short has failed.
        """
        numbers = [signal.SIGINT, signal.SIGTERM]
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As it is under nohup.
            numbers.append(signal.SIGHUP)
        previous = {number: signal.signal(number, self._request_stop) for number in numbers}
        try:
            yield
        except _StopRequested:
            say("Stopping")
            if for_a_task:
                raise KeyboardInterrupt from None
        finally:
            self._stop_all()
            for number, handler in previous.items():
                signal.signal(number, handler)

    def start(self, *services: Service) -> None:
        """Launch these together and wait until each answers. One that fails now is not restarted."""
        self._stages.append(list(services))
        children = [_Child(service) for service in services]
        for child in children:
            self._launch(child)
        while not all(child.started for child in children):
            self._tick()
            for child in children:
                if not child.started and child.has_started():
                    self._mark_started(child)
                    self._tended.append(child)

    def run_once(self, task: Service) -> None:
        """Run a process to its end, looking after the services meanwhile."""
        self._stages.append([task])
        self._launch(_Child(task))
        while task.running:
            self._tick()
        failed = task.process and task.process.returncode
        task.await_stop()
        del self._roster.services[task.name]
        self._write_roster()
        if failed:
            raise task.failure("failed")

    def mark_ready(self) -> None:
        self._roster.supervisor.started = True
        self._write_roster()

    def watch(self) -> None:
        """Look after the services until a signal says to stop."""
        while True:
            self._tick()

    def _request_stop(self, *_: object) -> None:
        # Only a flag: an exception here could land between starting a process and noting it down.
        self._stop_requested = True

    def _tick(self) -> None:
        time.sleep(POLL_SECONDS)
        if self._stop_requested:
            raise _StopRequested
        for child in self._tended:
            try:
                self._tend(child)
            except (StackError, OSError) as error:
                self._schedule_restart(child, str(error))

    def _tend(self, child: _Child) -> None:
        service = child.service
        if child.restart_at is not None:
            if time.monotonic() >= child.restart_at:
                child.restarts += 1
                self._launch(child)
        elif not child.started:
            if child.has_started():
                self._mark_started(child)
                say(f"{service.name} is back")
        elif service.running:
            service.rotate_log()
        else:
            self._schedule_restart(child, f"{service.name} stopped; see {service.log}")

    def _schedule_restart(self, child: _Child, reason: str) -> None:
        child.service.stop()
        child.delay = restart_delay(child.delay, ran_for=time.monotonic() - child.launched_at)
        child.restart_at = time.monotonic() + child.delay
        say(f"{reason}\nRestarting {child.service.name} in {child.delay:g} s")

    def _launch(self, child: _Child) -> None:
        service = child.service
        child.launched_at, child.started, child.restart_at = time.monotonic(), False, None
        pid = service.launch()
        self._roster.services[service.name] = Entry(
            pid, birth(pid), int(service.stop_signal), service.health_url, restarts=child.restarts
        )
        self._write_roster()

    def _mark_started(self, child: _Child) -> None:
        child.started = self._roster.services[child.service.name].started = True
        self._write_roster()

    def _write_roster(self) -> None:
        try:
            self._roster.write(self._folder)
        except OSError as error:
            say(f"Could not record the running processes in {self._folder.run}: {error.strerror}")

    def _stop_all(self) -> None:
        for stage in reversed(self._stages):
            for service in stage:
                service.ask_to_stop()
            for service in stage:
                service.await_stop()
