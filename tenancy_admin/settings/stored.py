"""The settings that give stored data its meaning. They are kept in the database, so no process can have its own."""

from typing import TYPE_CHECKING, NamedTuple

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.errors import UndefinedTable

from tenancy_admin.stack.errors import StackError
from tenancy_gateway.environment import PREFIX, SettingError

if TYPE_CHECKING:
    from tenancy_admin.config import Config

# Earlier ones lack unique constraints that count nulls as equal, and Django would leave those out in silence.
LEAST_POSTGRES = 15


class Basis(NamedTuple):
    """The one row of `apps.chargeback.models.BillingBasis`."""

    currency: str
    billing_time_zone: str


def read(config: "Config") -> Basis | None:
    """None until `prepare` has stored it. Django cannot be asked, since it needs the time zone to start."""
    options = {"connect_timeout": 5} | conninfo_to_dict(config.database_url)
    try:
        with psycopg.connect(**options) as connection:  # type: ignore[arg-type]
            if (major := connection.info.server_version // 10_000) < LEAST_POSTGRES:
                raise SettingError(
                    f"{PREFIX}DATABASE_URL leads to PostgreSQL {major}. Upgrade it to {LEAST_POSTGRES} or later."
                )
            row = connection.execute("SELECT currency, time_zone FROM chargeback_billingbasis").fetchone()
    except UndefinedTable:
        return None
    except psycopg.OperationalError as error:
        raise database_failure(error) from None
    if row is None:
        return None
    for name, stored in zip(Basis._fields, row, strict=True):
        if (asked := getattr(config, name)) and asked != stored:
            raise SettingError(
                f"{PREFIX}{name.upper()} is {asked}, but this installation's books are kept in {stored}. Unset it, "
                f"and take {name} out of settings.json. `tenancy-admin change-billing` changes what is stored."
            )
    return Basis(*row)


def require(config: "Config") -> None:
    """Without it, a process would count in the currency and zone of its own shell."""
    if not read(config):
        raise StackError(
            "The database is not ready for this release.\n"
            "Restart `up`, or with servers of your own run `tenancy-admin manage prepare`."
        )


def database_failure(error: Exception) -> StackError:
    return StackError(
        f"The database failed: {str(error).splitlines()[0]}\n"
        "Is the installation running? `tenancy-admin status` says what is wrong."
    )
