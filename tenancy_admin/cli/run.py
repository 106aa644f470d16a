"""One service in the foreground. The supervisor and docker-compose both start services this way."""

import logging
import os
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import NoReturn

from tenancy_admin.cli.exit_codes import DONE
from tenancy_admin.cli.locate import select_django_settings
from tenancy_admin.stack.host import LOOPBACK, address
from tenancy_gateway.environment import count, port

SUMMARY = "Run one service in the foreground, against servers that are already running."


def add_arguments(parser: ArgumentParser) -> None:
    services = parser.add_subparsers(title="services", metavar="SERVICE", required=True)
    portal = services.add_parser("portal", help="the pages and the API")
    worker = services.add_parser("worker", help="runs jobs")
    beat = services.add_parser("beat", help="sets off the sweep for due jobs")
    consumer = services.add_parser("consumer", help="stores the gateways' usage records")
    gateway = services.add_parser("gateway", help="serves tenants' requests")

    for listener in (portal, gateway):
        listener.add_argument("--host", default=LOOPBACK, help="the address to listen on (%(default)s)")
        listener.add_argument("--port", type=port, required=True)
    for background in (worker, beat, consumer):
        background.add_argument("--ready-file", type=Path, metavar="FILE", help="made once it has started")
    portal.add_argument("--processes", type=count, default=2, metavar="N", help="of 4 threads each (%(default)s)")
    worker.add_argument("--threads", type=count, default=8, metavar="N", help="jobs at once (%(default)s)")
    gateway.add_argument("--log-dir", required=True, metavar="FOLDER", help="holds usage until it is stored")

    portal.set_defaults(service=_portal)
    worker.set_defaults(service=_worker)
    beat.set_defaults(service=_beat)
    consumer.set_defaults(service=_consumer)
    gateway.set_defaults(service=_gateway)


def handle(options: Namespace) -> int:
    if options.service is not _gateway:
        select_django_settings()
        _check_installation()
    options.service(options)
    return DONE


def _check_installation() -> None:
    """What is wrong is then one clear line, not a traceback from inside gunicorn or Celery."""
    from tenancy_admin import config
    from tenancy_admin.settings import stored
    from tenancy_gateway.servers import require_fit_redis

    settings = config.load()
    require_fit_redis(settings.redis_url)
    stored.require(settings)


def _portal(options: Namespace) -> None:
    _become(
        "gunicorn",
        "tenancy_admin.wsgi:application",
        f"--bind={address(options.host, options.port)}",
        f"--workers={options.processes}",
        "--threads=4",
        "--config=python:tenancy_admin.gunicorn",
        "--preload",
        "--graceful-timeout=5",
        "--no-control-socket",
    )


def _gateway(options: Namespace) -> None:
    from tenancy_admin import config
    from tenancy_gateway.replica import Settings
    from tenancy_gateway.servers import require_fit_redis

    config.refuse_unknown(config.Config.__struct_fields__)
    # Here, so that a wrong setting ends it as it ends any other service.
    require_fit_redis(Settings.from_environment("", Path(options.log_dir), lease_seconds=0).redis_url)
    _become("tenancy_gateway", "--host", options.host, "--port", str(options.port), "--log-dir", options.log_dir)


def _worker(options: Namespace) -> None:
    from celery.signals import worker_ready

    from tenancy_admin.celery import app

    logging.captureWarnings(True)
    worker_ready.connect(lambda **_: _report_ready(options), weak=False)
    # Jobs wait on the network, so threads do. Workers have nothing to tell each other.
    pool = ["--pool=threads", f"--concurrency={options.threads}"]
    app.start(["--quiet", "worker", *pool, "--without-gossip", "--without-mingle", "--without-heartbeat"])


def _beat(options: Namespace) -> None:
    from celery.signals import beat_init

    from tenancy_admin.celery import app

    # Django's checks load every page, and beat only sends a message.
    os.environ["CELERY_SKIP_CHECKS"] = "1"
    beat_init.connect(lambda **_: _report_ready(options), weak=False)
    # What is due is in the database, so beat needs no file of its own.
    app.start(["--quiet", "beat", "--scheduler=celery.beat:Scheduler"])


def _consumer(options: Namespace) -> None:
    import django
    from django.core.management import call_command

    django.setup()
    _report_ready(options)
    call_command("consume_usage")


def _report_ready(options: Namespace) -> None:
    if options.ready_file:
        options.ready_file.touch()


def _become(module: str, *arguments: str) -> NoReturn:
    os.execv(sys.executable, [sys.executable, "-P", "-m", module, *arguments])
