"""rltrain -m [key=value,value ...], and rltrain resume SWEEP"""

from collections.abc import Sequence
from contextlib import nullcontext

from rltrain.config.arguments import Arguments
from rltrain.runs.admission import admit_config
from rltrain.runs.console import is_live, make_console
from rltrain.sweeps import plan
from rltrain.sweeps.folder import Sweep
from rltrain.sweeps.resume import prepare
from rltrain.sweeps.run import run
from rltrain.sweeps.trust import admit


def start(arguments: Arguments) -> int:
    console = make_console()
    console.file = console.file  # the check redirects sys.stdout, to silence the user's env
    with console.status("Checking every job") if is_live(console) else nullcontext():
        sweep = plan.create(admit_config(arguments))
    with sweep.locked():
        return run(sweep)


def resume(sweep: Sweep, overrides: Sequence[str], trust: bool) -> int:
    admit(sweep, trust)  # before the lock, which writes in its folder
    with sweep.locked():
        prepare(sweep, overrides)
        return run(sweep)
