import grp
import pwd
import signal
from dataclasses import replace
from pathlib import Path

from tenancy_admin.stack.exposure import Tls
from tenancy_admin.stack.health import http_problem
from tenancy_admin.stack.host import unprivileged
from tenancy_admin.stack.nginx_config import Layout, render
from tenancy_admin.stack.service import Command, Service


def worker_account() -> str:
    """Empty unless we are root, who alone can choose."""
    if not (account := unprivileged()):
        return ""
    user, group = account
    return f"{pwd.getpwuid(user).pw_name} {grp.getgrgid(group).gr_name}"


class Nginx(Service):
    name = "nginx"
    # Lets requests in flight finish.
    stop_signal = signal.SIGQUIT

    def __init__(self, programs: Path, folder: Path, logs: Path, layout: Layout) -> None:
        super().__init__(logs)
        self.programs = programs
        self.folder = folder
        self.layout = layout

    def prepare(self) -> Command:
        self.folder.mkdir(parents=True, exist_ok=True)
        self.folder.chmod(0o711)
        layout = replace(self.layout, user=worker_account())
        if tls := layout.tls:
            linked = Tls(self._link("certificate.pem", tls.certificate), self._link("key.pem", tls.key))
            layout = replace(layout, tls=linked)
        (self.folder / "nginx.conf").write_text(render(layout))
        # Relative paths, because root's workers run as a user who cannot walk down to this folder.
        return Command([self.programs / "sbin/nginx", "-p", "./", "-c", "nginx.conf", "-e", "stderr"], self.folder)

    def answers(self) -> bool:
        return not http_problem(f"http://{self.layout.internal_listen}/", meanings={404: ""})

    def _link(self, name: str, target: Path) -> Path:
        """A plain name for a file whose own path may hold characters that nginx cannot quote."""
        link = self.folder / name
        link.unlink(missing_ok=True)
        link.symlink_to(target)
        return Path(name)
