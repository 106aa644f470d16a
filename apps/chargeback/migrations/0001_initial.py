import datetime
from decimal import Decimal

import django.core.validators
import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models

import apps.chargeback.models.fields


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("catalog", "0001_initial"),
        ("tenants", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="Epoch",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("number", models.PositiveBigIntegerField(unique=True)),
                ("reason", models.TextField()),
                ("started_at", models.DateTimeField(default=django.utils.timezone.now)),
            ],
        ),
        migrations.CreateModel(
            name="Month",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("first_day", models.DateField(unique=True)),
                (
                    "state",
                    models.CharField(
                        choices=[("open", "Open"), ("closed", "Closed"), ("issued", "Issued")],
                        default="open",
                        max_length=10,
                    ),
                ),
                ("showback", models.BooleanField(default=False)),
                ("closed_at", models.DateTimeField(blank=True, null=True)),
                ("closed_by", models.TextField(blank=True)),
                ("issued_at", models.DateTimeField(blank=True, null=True)),
                ("issued_by", models.TextField(blank=True)),
                ("warnings", models.JSONField(blank=True, default=list)),
                ("billed_from", models.DateField(blank=True, null=True)),
                ("currency", models.CharField(max_length=10)),
                ("time_zone", models.TextField(blank=True)),
                ("issuer", models.TextField(blank=True)),
                ("issuer_details", models.TextField(blank=True)),
                ("clearing_account", models.TextField(blank=True)),
                ("unallocated_account", models.TextField(blank=True)),
                ("platform_cost_centre", models.TextField(blank=True)),
                ("methods", models.JSONField(blank=True, default=dict)),
                ("digests", models.JSONField(blank=True, default=dict)),
            ],
            options={
                "ordering": ["first_day"],
            },
        ),
        migrations.CreateModel(
            name="Adjustment",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("amount", apps.chargeback.models.fields.ExactField()),
                ("reason", models.TextField(max_length=500)),
                ("made_by", models.TextField()),
                ("made_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "tenant",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="adjustments", to="tenants.tenant"
                    ),
                ),
            ],
            options={
                "ordering": ["-pk"],
            },
        ),
        migrations.CreateModel(
            name="BillingDetails",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "contact",
                    models.EmailField(
                        blank=True,
                        help_text="Gets each statement as a PDF, as the owners do, and needs no account.",
                        max_length=254,
                        verbose_name="billing contact's e-mail address",
                    ),
                ),
                (
                    "reference",
                    models.CharField(
                        blank=True,
                        help_text="Such as a purchase order's number.",
                        max_length=100,
                        verbose_name="reference on statements",
                    ),
                ),
                (
                    "account",
                    models.CharField(
                        blank=True,
                        help_text="In place of the one in the billing settings.",
                        max_length=50,
                        verbose_name="ledger account",
                    ),
                ),
                (
                    "tenant",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.PROTECT, related_name="billing", to="tenants.tenant"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="BillingSettings",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "starts_on",
                    models.DateField(
                        blank=True,
                        help_text="Costs and use before this day are on no statement.",
                        null=True,
                        validators=[
                            django.core.validators.MinValueValidator(datetime.date(2020, 1, 1)),
                            django.core.validators.MaxValueValidator(datetime.date(2199, 12, 31)),
                        ],
                        verbose_name="first day of billing",
                    ),
                ),
                (
                    "issuer",
                    models.CharField(default="Platform team", max_length=100, verbose_name="who issues the statements"),
                ),
                (
                    "issuer_details",
                    models.TextField(
                        blank=True,
                        help_text="Printed on each statement.",
                        max_length=500,
                        verbose_name="address and contact",
                    ),
                ),
                (
                    "number_prefix",
                    models.CharField(
                        default="ST",
                        max_length=10,
                        validators=[
                            django.core.validators.RegexValidator("^[A-Z0-9]+\\Z", "Use capital letters and digits.")
                        ],
                        verbose_name="statement numbers start with",
                    ),
                ),
                (
                    "expense_account",
                    models.CharField(
                        default="6500",
                        help_text="The journal debits it with their statements.",
                        max_length=50,
                        verbose_name="account for internal teams",
                    ),
                ),
                (
                    "receivable_account",
                    models.CharField(
                        default="1200",
                        help_text="Debited with their statements.",
                        max_length=50,
                        verbose_name="account for external customers",
                    ),
                ),
                (
                    "clearing_account",
                    models.CharField(
                        default="6590",
                        help_text="Credited with the month's costs.",
                        max_length=50,
                        verbose_name="account that holds the pools' costs",
                    ),
                ),
                (
                    "unallocated_account",
                    models.CharField(
                        default="6595",
                        help_text="Debited with what no tenant pays.",
                        max_length=50,
                        verbose_name="account for what is unallocated",
                    ),
                ),
                (
                    "platform_cost_centre",
                    models.CharField(
                        blank=True,
                        help_text="For those last two accounts.",
                        max_length=50,
                        verbose_name="the platform's cost centre",
                    ),
                ),
            ],
            options={
                "constraints": [models.CheckConstraint(condition=models.Q(("id", 1)), name="one_billing_settings")],
            },
        ),
        migrations.CreateModel(
            name="PoolLine",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("for_month", models.DateField(db_index=True)),
                ("pool", models.TextField(blank=True)),
                ("pool_name", models.TextField(blank=True)),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("recurring", "Recurring cost"),
                            ("one_time", "One-time cost"),
                            ("idle", "Idle capacity"),
                            ("shortfall", "Shortfall or surplus at rates"),
                            ("unattributed", "Unattributed use"),
                            ("manual", "Credits and corrections"),
                        ],
                        max_length=15,
                    ),
                ),
                ("name", models.TextField(blank=True)),
                (
                    "category",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("accelerators", "Accelerators"),
                            ("infrastructure", "Infrastructure"),
                            ("staff", "Staff and support"),
                            ("other", "Other"),
                        ],
                        max_length=20,
                    ),
                ),
                ("amount", apps.chargeback.models.fields.ExactField()),
                (
                    "month",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="pool_lines", to="chargeback.month"
                    ),
                ),
            ],
            options={
                "ordering": ["pk"],
            },
        ),
        migrations.CreateModel(
            name="Statement",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("number", models.TextField(blank=True)),
                ("epoch", models.PositiveBigIntegerField(blank=True, null=True)),
                ("sequence", models.PositiveIntegerField(blank=True, null=True)),
                ("tenant_name", models.TextField()),
                ("reference", models.TextField(blank=True)),
                ("account", models.TextField()),
                ("budget", apps.chargeback.models.fields.ExactField(blank=True, null=True)),
                ("total", apps.chargeback.models.fields.ExactField()),
                (
                    "month",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="statements", to="chargeback.month"
                    ),
                ),
                (
                    "tenant",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="statements", to="tenants.tenant"
                    ),
                ),
            ],
            options={
                "ordering": ["tenant_name", "pk"],
            },
        ),
        migrations.CreateModel(
            name="Line",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("for_month", models.DateField(db_index=True)),
                ("corrects", models.TextField(blank=True)),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("input", "Input tokens"),
                            ("cached", "Cached input tokens"),
                            ("output", "Output tokens"),
                            ("true_up", "True-up to cost"),
                            ("dedicated", "Dedicated pool"),
                            ("manual", "Credit or correction"),
                        ],
                        max_length=10,
                    ),
                ),
                (
                    "method",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("rate_card", "Rate card"),
                            ("cost_recovery", "Cost recovery"),
                            ("dedicated", "Dedicated"),
                        ],
                        max_length=15,
                    ),
                ),
                ("cost_centre", models.TextField(blank=True)),
                ("pool", models.TextField(blank=True)),
                ("pool_name", models.TextField(blank=True)),
                ("model", models.TextField(blank=True)),
                ("note", models.TextField(blank=True)),
                ("first_day", models.DateField()),
                ("last_day", models.DateField()),
                ("daily", models.JSONField(blank=True, default=dict)),
                ("quantity", apps.chargeback.models.fields.ExactField(default=0)),
                ("price", apps.chargeback.models.fields.ExactField(blank=True, null=True)),
                ("at_rates", apps.chargeback.models.fields.ExactField(default=0)),
                ("idle", apps.chargeback.models.fields.ExactField(default=0)),
                ("amount", apps.chargeback.models.fields.ExactField()),
                (
                    "adjustment",
                    models.OneToOneField(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="line",
                        to="chargeback.adjustment",
                    ),
                ),
                (
                    "statement",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="lines", to="chargeback.statement"
                    ),
                ),
            ],
            options={
                "ordering": ["pk"],
            },
        ),
        migrations.CreateModel(
            name="Delivery",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("job", models.PositiveBigIntegerField()),
                ("addresses", models.JSONField(blank=True, default=list)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "statement",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="deliveries",
                        to="chargeback.statement",
                    ),
                ),
            ],
            options={
                "ordering": ["pk"],
            },
        ),
        migrations.AddField(
            model_name="adjustment",
            name="corrects",
            field=models.ForeignKey(
                blank=True,
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to="chargeback.statement",
            ),
        ),
        migrations.CreateModel(
            name="PoolCost",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "name",
                    models.CharField(
                        help_text="When a price changes, end the old cost and add one of the same name.", max_length=100
                    ),
                ),
                (
                    "category",
                    models.CharField(
                        choices=[
                            ("accelerators", "Accelerators"),
                            ("infrastructure", "Infrastructure"),
                            ("staff", "Staff and support"),
                            ("other", "Other"),
                        ],
                        max_length=20,
                    ),
                ),
                (
                    "basis",
                    models.CharField(
                        choices=[
                            ("hourly", "By the hour, for each accelerator"),
                            ("monthly", "By the month"),
                            ("one_time", "Once, spread over months"),
                        ],
                        max_length=10,
                        verbose_name="how it is paid",
                    ),
                ),
                (
                    "amount",
                    models.DecimalField(
                        decimal_places=4,
                        help_text="For one accelerator's hour, for a month, or in all.",
                        max_digits=16,
                        validators=[
                            django.core.validators.MinValueValidator(
                                Decimal("0"), "A cost cannot be negative. To give money back, make a credit."
                            )
                        ],
                    ),
                ),
                (
                    "accelerators",
                    models.PositiveSmallIntegerField(
                        blank=True,
                        help_text="Only for a cost by the hour.",
                        null=True,
                        validators=[django.core.validators.MinValueValidator(1)],
                        verbose_name="number of accelerators",
                    ),
                ),
                (
                    "months",
                    models.PositiveSmallIntegerField(
                        blank=True,
                        help_text="Only for a one-time cost. The month of its first day is the first.",
                        null=True,
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(120),
                        ],
                        verbose_name="months to spread it over",
                    ),
                ),
                (
                    "starts_on",
                    models.DateField(
                        validators=[
                            django.core.validators.MinValueValidator(datetime.date(2020, 1, 1)),
                            django.core.validators.MaxValueValidator(datetime.date(2199, 12, 31)),
                        ],
                        verbose_name="first day",
                    ),
                ),
                (
                    "ends_on",
                    models.DateField(
                        blank=True,
                        help_text="Leave it empty while the cost goes on.",
                        null=True,
                        validators=[
                            django.core.validators.MinValueValidator(datetime.date(2020, 1, 1)),
                            django.core.validators.MaxValueValidator(datetime.date(2199, 12, 31)),
                        ],
                        verbose_name="last day",
                    ),
                ),
                (
                    "pool",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="costs", to="catalog.pool"
                    ),
                ),
            ],
            options={
                "ordering": ["name", "starts_on", "pk"],
                "constraints": [
                    models.CheckConstraint(condition=models.Q(("amount__gte", 0)), name="cost_is_not_negative"),
                    models.CheckConstraint(
                        condition=models.Q(("ends_on__gte", models.F("starts_on"))), name="cost_ends_after_it_starts"
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="PoolMethod",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "starts_on",
                    models.DateField(
                        validators=[
                            django.core.validators.MinValueValidator(datetime.date(2020, 1, 1)),
                            django.core.validators.MaxValueValidator(datetime.date(2199, 12, 31)),
                        ],
                        verbose_name="from",
                    ),
                ),
                (
                    "method",
                    models.CharField(
                        choices=[
                            ("rate_card", "Rate card"),
                            ("cost_recovery", "Cost recovery"),
                            ("dedicated", "Dedicated"),
                        ],
                        max_length=15,
                    ),
                ),
                (
                    "idle",
                    models.CharField(
                        choices=[("kept", "Kept by the platform"), ("spread", "Spread over the tenants by their use")],
                        default="kept",
                        max_length=10,
                        verbose_name="idle capacity is",
                    ),
                ),
                (
                    "capacity",
                    models.DecimalField(
                        blank=True,
                        decimal_places=3,
                        help_text="What the pool can serve, averaged over all hours. Whatever of it goes unused is idle.",
                        max_digits=12,
                        null=True,
                        validators=[django.core.validators.MinValueValidator(Decimal("0.001"))],
                        verbose_name="capacity, in millions of weighted tokens an hour",
                    ),
                ),
                (
                    "input_weight",
                    models.DecimalField(
                        decimal_places=3,
                        default=Decimal("1"),
                        max_digits=7,
                        validators=[django.core.validators.MinValueValidator(0)],
                        verbose_name="weight of an input token",
                    ),
                ),
                (
                    "cached_weight",
                    models.DecimalField(
                        decimal_places=3,
                        default=Decimal("0.1"),
                        max_digits=7,
                        validators=[django.core.validators.MinValueValidator(0)],
                        verbose_name="weight of a cached input token",
                    ),
                ),
                (
                    "output_weight",
                    models.DecimalField(
                        decimal_places=3,
                        default=Decimal("4"),
                        max_digits=7,
                        validators=[django.core.validators.MinValueValidator(0)],
                        verbose_name="weight of an output token",
                    ),
                ),
                (
                    "pool",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="methods", to="catalog.pool"
                    ),
                ),
                (
                    "tenant",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="tenants.tenant",
                    ),
                ),
            ],
            options={
                "ordering": ["-starts_on"],
                "constraints": [models.UniqueConstraint(fields=("pool", "starts_on"), name="one_method_a_day")],
            },
        ),
        migrations.AddConstraint(
            model_name="statement",
            constraint=models.UniqueConstraint(fields=("month", "tenant"), name="one_statement_a_month"),
        ),
        migrations.AddConstraint(
            model_name="statement",
            constraint=models.UniqueConstraint(fields=("epoch", "sequence"), name="one_statement_a_place"),
        ),
        migrations.AddConstraint(
            model_name="statement",
            constraint=models.UniqueConstraint(
                condition=models.Q(("number", ""), _negated=True), fields=("number",), name="one_statement_a_number"
            ),
        ),
        migrations.AddConstraint(
            model_name="delivery",
            constraint=models.UniqueConstraint(fields=("statement", "job"), name="one_delivery_a_job"),
        ),
        migrations.AddConstraint(
            model_name="adjustment",
            constraint=models.CheckConstraint(
                condition=models.Q(("amount", 0), _negated=True), name="adjustment_is_not_zero"
            ),
        ),
    ]
