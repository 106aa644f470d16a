import base64
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import hvac
import requests
from hvac.exceptions import VaultError

from tenancy_admin.stack import vault_access
from tenancy_admin.stack.errors import StackError
from tenancy_admin.stack.host import LOOPBACK, address, write_private
from tenancy_admin.stack.service import Command, Service
from tenancy_admin.stack.vault_access import AppRole

UNSEAL_KEY_FILE = "unseal-key"


def configuration(host: str, port: int, storage: str) -> str:
    settings = {
        "storage": {"file": {"path": storage}},
        "listener": {"tcp": {"address": address(host, port), "tls_disable": True}},
        "disable_mlock": True,
        # Lets the unseal key alone mint a root token when one is needed, so that none is stored.
        "enable_unauthenticated_access": ["generate-root"],
        # Secret ids are 256 random bits. A lockout could only keep the gateway from its salts.
        "user_lockout": {"approle": {"disable_lockout": "true"}},
    }
    return json.dumps(settings, indent=2)


class Keyholder:
    """Does to a Vault what only its unseal key can."""

    def __init__(self, url: str, key_file: Path) -> None:
        self.url = url
        self.key_file = key_file

    def client(self, token: str = "") -> hvac.Client:
        session = requests.Session()
        # A proxy named in the environment must not see the unseal key.
        session.trust_env = False
        # With None for a token, hvac would pick up the user's own from the environment.
        return hvac.Client(self.url, token=token, timeout=10, session=session)

    def open(self, approles: Mapping[str, AppRole]) -> bool:
        """Initialise, unseal and provision as needed. False means that Vault does not answer yet."""
        try:
            if not self.client().sys.is_initialized():
                self._initialise()
            self.unseal()
            with self.root() as root:
                vault_access.provision(root, approles)
        except requests.RequestException:
            return False
        except VaultError as error:
            raise StackError(f"Vault could not be opened with the key in {self.key_file}: {error}") from error
        return True

    def unseal(self) -> None:
        self.client().sys.submit_unseal_key(self._key())

    @contextmanager
    def root(self) -> Iterator[hvac.Client]:
        client = self.client(self.mint_root_token())
        try:
            yield client
        finally:
            client.auth.token.revoke_self()

    def mint_root_token(self) -> str:
        system = self.client().sys
        system.cancel_root_generation()
        attempt = system.start_root_token_generation()
        encoded = system.generate_root(self._key(), attempt["nonce"])["encoded_token"]
        masked = base64.b64decode(encoded + "==")
        return bytes(a ^ b for a, b in zip(masked, attempt["otp"].encode(), strict=True)).decode()

    def _initialise(self) -> None:
        made = self.client().sys.initialize(secret_shares=1, secret_threshold=1)
        write_private(self.key_file, made["keys"][0])
        self.unseal()
        self.client(made["root_token"]).auth.token.revoke_self()

    def _key(self) -> str:
        try:
            return self.key_file.read_text().strip()
        except FileNotFoundError:
            raise StackError(f"Vault's unseal key is missing. Put it back in {self.key_file}.") from None


class Vault(Service):
    name = "vault"

    def __init__(self, programs: Path, folder: Path, logs: Path, port: int, approles: Mapping[str, AppRole]) -> None:
        super().__init__(logs)
        self.programs = programs
        self.folder = folder
        self.port = port
        self.approles = approles
        self.url = f"http://{LOOPBACK}:{port}"
        self.keyholder = Keyholder(self.url, folder / UNSEAL_KEY_FILE)

    def prepare(self) -> Command:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_private(self.folder / "vault.json", configuration(LOOPBACK, self.port, "data"))
        return Command([self.programs / "bin/vault", "server", "-config=vault.json"], self.folder)

    def answers(self) -> bool:
        # Asked only after a launch, so a Vault that a person has sealed stays sealed.
        return self.keyholder.open(self.approles)
