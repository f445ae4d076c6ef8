"""Trust in a run folder that a command names without continuing it. config/trust.py has the rule."""

from rltrain.base.loading import is_function
from rltrain.config import trust
from rltrain.config.arguments import Arguments
from rltrain.config.schema import Config
from rltrain.config.sources import Origin
from rltrain.runs.folder import RunFolder

# Checkpoints are imported late, since they load PyTorch.


def admit_config(arguments: Arguments) -> Arguments:
    """`--config-path RUN` trains a run's config again."""
    folder = RunFolder(arguments.primary_dir)
    if not folder.holds_run or arguments.flags.config_name not in (None, "config", "config.yaml"):
        return arguments
    stored = folder.read_config()
    # Without the fingerprints, since its paths are taken as they stand.
    if trust.admit(stored, Origin(folder.path, {}), trust.STARTING, arguments.flags.trust) is stored:
        return arguments
    return Arguments(["++code_paths=[]", "++env.folder=null", *arguments.overrides], arguments.flags)


def admit_demos(config: Config, allowed: bool) -> None:
    if config.demos and not is_function(config.demos) and RunFolder(config.demos).holds_run:
        _admit_policy(RunFolder(config.demos), "best", allowed)


def grant_run(folder: RunFolder, checkpoint: str = "best") -> None:
    from rltrain.runs.checkpoints import Checkpoints

    if folder.config_file.exists():
        trust.grant(folder.read_config(), Origin(folder.path, Checkpoints(folder.path).sources()))
    if any(folder.path.glob("checkpoints/*.pt")):
        _admit_policy(folder, checkpoint, allowed=True)


def _admit_policy(folder: RunFolder, checkpoint: str, allowed: bool) -> None:
    from rltrain.runs.checkpoints import Checkpoints

    store = Checkpoints(folder.path)
    content = store.policy(checkpoint)
    origin = Origin(folder.path, content["sources"] or store.sources())
    trust.admit(content["config"], origin, trust.ACTING, allowed)
