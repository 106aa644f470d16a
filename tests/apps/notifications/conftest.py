from tests.apps.accounts.conftest import mailbox

__all__ = ["mailbox"]
