from apps.gateways.models import KeyHold
from apps.jobs.models import Job
from apps.jobs.registry import Step, define, pause_while
from apps.recovery.jobs import DestroyOldSalts
from apps.salts import services as salts
from apps.salts.models import SaltState, SaltVersion


def destroy_old_salts(job: Job) -> str:
    for salt in SaltVersion.objects.filter(state=SaltState.IN_USE, number__isnull=False, written_at__lt=job.created_at):
        salts.destroy_older(salt)
    return ""


define(DestroyOldSalts, Step("destroy", "Destroy the salts from before the restore", destroy_old_salts))
# Jobs and schedules are what push config, send mail, forward logs and call engines.
pause_while(KeyHold.in_force)
