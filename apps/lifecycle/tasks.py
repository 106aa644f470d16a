from datetime import timedelta

from apps.isolation.services.gate import ask_again
from apps.jobs.kinds import JobKind
from apps.jobs.registry import define, schedule
from apps.lifecycle import rotation, services

define(JobKind.PROVISION, *services.PROVISION_STEPS, on_retry=lambda job: ask_again(job.tenant))
define(JobKind.ROTATE_SALT, *rotation.ROTATION_STEPS)
define(JobKind.SYNC_SHARING, *rotation.SHARING_STEPS)
define(JobKind.OFFBOARD, *services.OFFBOARD_STEPS)

schedule("expire grants", timedelta(minutes=1), services.expire_grants)
schedule("shorten keys", timedelta(hours=1), services.shorten_keys)
schedule("remind of expiry", timedelta(hours=1), services.remind_of_expiry)
schedule("plan rotations", timedelta(minutes=10), rotation.plan_rotations)
schedule("start due rotations", timedelta(minutes=1), rotation.start_due_rotations)
