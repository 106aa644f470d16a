from django.db import migrations


class Migration(migrations.Migration):
    """Django cannot change a composite key, so the next migration makes these tables afresh."""

    dependencies = [("usage", "0002_log_imports")]

    operations = [migrations.DeleteModel("HourlyUsage"), migrations.DeleteModel("DailyUsage")]
