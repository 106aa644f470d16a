import os
import signal
import subprocess
import sys

import pytest

from tenancy_admin.stack.errors import StackError
from tenancy_admin.stack.folder import DataFolder
from tenancy_admin.stack.roster import Entry, Roster, birth, stop_orphans
from tenancy_admin.stack.service import Command, Service
from tenancy_admin.stack.supervisor import Supervisor, restart_delay

SLEEP = "import time; time.sleep(300)"


class Script(Service):
    def __init__(self, name, folder, code, *, answering=True):
        self.name, self.code, self.folder, self.answering = name, code, folder, answering
        super().__init__(folder.logs)

    def prepare(self):
        return Command([sys.executable, "-c", self.code], self.folder.path, os.environ)

    def answers(self):
        return self.answering


@pytest.fixture
def folder(tmp_path):
    with (folder := DataFolder(tmp_path)).claimed():
        yield folder


@pytest.fixture
def sleeper(folder):
    with subprocess.Popen([sys.executable, "-c", SLEEP], cwd=folder.path, start_new_session=True) as process:
        yield process
        process.kill()


def test_restarts_slow_down_in_a_crash_loop_and_speed_up_after_a_steady_run():
    delays = [0.0]
    for _ in range(8):
        delays.append(restart_delay(delays[-1], ran_for=1))

    assert delays[1:] == [0.5, 1, 2, 4, 8, 16, 30, 30]
    assert restart_delay(30, ran_for=600) == 0.5


def test_a_service_that_cannot_start_shows_its_log_and_stops_the_rest(folder):
    supervisor = Supervisor(folder)
    broken = Script("broken", folder, "raise SystemExit('no such setting')", answering=False)

    with pytest.raises(StackError, match=r"(?s)broken stopped.*no such setting"), supervisor.in_charge():
        supervisor.start(Script("sound", folder, SLEEP), broken)

    assert not Roster.read(folder).services["sound"].alive


def test_a_task_that_fails_is_an_error(folder):
    supervisor = Supervisor(folder)
    with pytest.raises(StackError, match="task failed"), supervisor.in_charge():
        supervisor.run_once(Script("task", folder, "raise SystemExit(1)"))


def test_a_long_log_is_rotated(folder, monkeypatch):
    monkeypatch.setattr("tenancy_admin.stack.service.LOG_BYTES", 5)
    service = Script("chatty", folder, "")
    folder.logs.mkdir()
    service.log.write_text("too long")

    service.rotate_log()

    assert (service.log.read_text(), (folder.logs / "chatty.log.1").read_text()) == ("", "too long")


def test_an_orphan_is_stopped(folder, sleeper):
    Roster(Entry(0, ""), {"orphan": Entry(sleeper.pid, birth(sleeper.pid), signal.SIGTERM)}).write(folder)

    assert stop_orphans(folder) == ["orphan"]
    assert sleeper.wait() == -signal.SIGTERM


def test_a_stranger_that_got_an_orphans_id_is_left_alone(folder, sleeper):
    Roster(Entry(0, ""), {"orphan": Entry(sleeper.pid, "born earlier", signal.SIGTERM)}).write(folder)

    assert stop_orphans(folder) == []
    assert sleeper.poll() is None


def test_a_copy_of_a_folder_in_use_leaves_the_originals_processes_alone(folder, sleeper):
    roster = Roster.of_this_process()
    roster.services["theirs"] = Entry(sleeper.pid, birth(sleeper.pid), signal.SIGTERM)
    roster.write(folder)

    assert stop_orphans(folder) == []
    assert sleeper.poll() is None
