"""Each sweep leaves this key in Redis. It takes both beat and a worker, so it shows that jobs are being run."""

PULSE = "tenancy:jobs:pulse"
PULSE_SECONDS = 60
