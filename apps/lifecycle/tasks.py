from datetime import timedelta

from apps.isolation.services.gate import ask_again
from apps.jobs.kinds import JobKind
from apps.jobs.registry import define, schedule
from apps.lifecycle import expiry, offboarding, provisioning, rotation, scheduled_rotation, sharing

define(JobKind.PROVISION, *provisioning.STEPS, on_retry=lambda job: ask_again(job.tenant))
define(JobKind.ROTATE_SALT, *rotation.STEPS)
define(JobKind.SYNC_SHARING, *sharing.STEPS)
define(JobKind.OFFBOARD, *offboarding.STEPS)

schedule("expire grants", timedelta(minutes=1), expiry.expire_grants)
schedule("shorten keys", timedelta(hours=1), expiry.shorten_keys)
schedule("remind of expiry", timedelta(hours=1), expiry.remind_of_expiry)
schedule("plan rotations", timedelta(minutes=10), scheduled_rotation.plan_rotations)
schedule("start due rotations", timedelta(minutes=1), scheduled_rotation.start_due_rotations)
