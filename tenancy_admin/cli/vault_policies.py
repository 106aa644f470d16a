import json
import re
import shlex
from argparse import ArgumentParser, Namespace

from tenancy_admin.cli.exit_codes import DONE
from tenancy_gateway import environment
from tenancy_gateway.environment import SettingError

SUMMARY = "Print the commands that prepare a Vault of your own: its mounts, signing key, policies and AppRoles."


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--mount", metavar="PATH", help="of the key-value engine (TENANCY_VAULT_MOUNT, else tenancy)")
    parser.add_argument("--json", action="store_true", help="print only the policies, by name")


def handle(options: Namespace) -> int:
    from tenancy_admin.stack import vault_access as access
    from tenancy_probe.evidence.manifest import SIGNING_KEY, signing_mount

    mount = options.mount or environment.read("vault_mount") or access.MOUNT
    if not re.fullmatch(r"[\w-]+(/[\w-]+)*", mount):
        raise SettingError(f"The mount must be a path such as tenancy or teams/llm, not {mount!r}.")
    policies = {access.name_of(role): access.policy(role, mount) for role in access.ROLES}
    if options.json:
        print(json.dumps(policies))
        return DONE
    print("# Run this as a Vault administrator, with VAULT_NAMESPACE set if you use one. It is safe to repeat.\nset -e")
    print(f"vault secrets list | grep -q '^{mount}/ ' || vault secrets enable -path={mount} kv-v2")
    transit = signing_mount(mount)
    print(f"vault secrets list | grep -q '^{transit}/ ' || vault secrets enable -path={transit} transit")
    print(f"vault write {transit}/keys/{SIGNING_KEY} type=ed25519")
    print("vault auth list | grep -q '^approle/ ' || vault auth enable approle")
    for name, policy in policies.items():
        lifetimes = shlex.join(f"{option}={value}" for option, value in access.TOKEN_LIFETIMES.items())
        print(f"\nvault policy write {name} - <<'POLICY'\n{policy}POLICY")
        print(f"vault write auth/approle/role/{name} token_policies={name} {lifetimes}")
        print(f"# Its role id:  vault read -field=role_id auth/approle/role/{name}/role-id")
        print(f"# A secret id:  vault write -f -field=secret_id auth/approle/role/{name}/secret-id")
    return DONE
