from datetime import date

from django.apps.registry import Apps
from django.db import migrations


def forget_defaults(apps: Apps, schema_editor: object) -> None:
    """Closing a month stored each pool's default method. Where its boundary never changed, the row says nothing."""
    entries, methods = apps.get_model("audit", "Entry").objects, apps.get_model("chargeback", "PoolMethod").objects
    chosen = entries.filter(action="billing.method_set").values_list("target_id", flat=True)
    changed = entries.filter(target_type="catalog.pool", details__changes__has_key="boundary")
    methods.filter(starts_on=date(2020, 1, 1)).exclude(pk__in=list(chosen)).exclude(
        pool__in=list(changed.values_list("target_id", flat=True))
    ).delete()


class Migration(migrations.Migration):
    dependencies = [
        ("audit", "0003_search_index"),
        ("chargeback", "0005_plausible_days"),
    ]

    operations = [migrations.RunPython(forget_defaults)]
