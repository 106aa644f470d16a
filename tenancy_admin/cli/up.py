from argparse import ArgumentParser, Namespace

from tenancy_admin.cli.exit_codes import DONE
from tenancy_admin.cli.locate import named_folder
from tenancy_admin.stack import exposure
from tenancy_admin.stack.folder import DataFolder
from tenancy_gateway.environment import SettingError

SUMMARY = "Run everything in the foreground, installing the servers on first use."


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--demo", action="store_true", help="with a sample organisation and one-click sign-in")
    parser.add_argument(
        "--vllm", metavar="URL", help="the demo's shared pool is this server; its key goes in VLLM_API_KEY"
    )
    parser.add_argument(
        "--litellm", metavar="COMMAND", help="run the LiteLLM proxy with this command, in place of the built-in gateway"
    )
    network = parser.add_argument_group("network", "Each is also a variable, such as TENANCY_TLS_KEY.")
    network.add_argument("--port", metavar="N", help=f"the portal's port ({exposure.DEFAULT_PORT}); tenants call N+1")
    network.add_argument("--listen", metavar="ADDRESS", help="the address of both; beyond loopback, TLS is needed")
    network.add_argument("--tls-certificate", metavar="FILE", help="a PEM certificate, followed by its chain")
    network.add_argument("--tls-key", metavar="FILE", help="the certificate's private key")
    network.add_argument("--portal-url", metavar="URL", help="the portal's address in links")
    network.add_argument("--gateway-url", metavar="URL", help="the tenants' endpoint in examples")


def handle(options: Namespace) -> int:
    from tenancy_admin.stack.demo import RealEngine
    from tenancy_admin.stack.litellm import parse_command
    from tenancy_admin.stack.up import up

    if options.vllm and not options.demo:
        raise SettingError("--vllm goes with --demo. In a real installation, register the pool in the portal.")
    up(
        named_folder() or DataFolder.default(demo=options.demo),
        exposure.Exposure.resolve(**{name: getattr(options, name) for name in exposure.SETTINGS}),
        demo=options.demo,
        engine=RealEngine.at(options.vllm) if options.vllm else None,
        litellm_command=() if options.litellm is None else parse_command(options.litellm),
    )
    return DONE
