"""Store a small run of the current checkpoint format under tests/stored/.

    python scripts/store_run.py [--replace]

The tests load and resume every stored run. Replace one only while its format is unreleased.
"""

import argparse
import json
import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path
from unittest.mock import patch

import rltrain
from rltrain.config import compose
from rltrain.config.arguments import parse
from rltrain.runs import launch
from rltrain.runs.migrations import FORMAT

STORED = Path(__file__).resolve().parents[1] / "tests" / "stored"
RUN = (
    "agent=ddpg env=pendulum preset=none buffer=prioritized noise=parameter agent.hidden=[8] "
    "agent.batch_size=8 buffer.capacity=100 train.total_steps=60 train.cycles=2 train.rollout_steps=20 "
    "train.train_steps=5 train.warmup_steps=20 train.random_steps=20 eval.episodes=1 "
    "eval.confirm_episodes=1 eval.average_steps=40 device=cpu"
)
OBSERVATION = [0.6, 0.8, -1.0]


def store(target: Path) -> None:
    arguments = parse(RUN.split())
    config = compose.to_config(compose.compose(arguments), arguments)
    # Neither this machine's folders nor its name, which TensorBoard puts in its file's.
    config.code_paths = []
    with tempfile.TemporaryDirectory() as folder, chdir(folder), patch("socket.gethostname", lambda: "host"):
        run = launch.start(config, Path("run"), quiet=True)
        actions = {name: rltrain.load_policy(run, name)(OBSERVATION).tolist() for name in ("best", "last")}
        (run / "expected.json").write_text(
            json.dumps({"observation": OBSERVATION, "actions": actions}) + "\n"
        )
        shutil.rmtree(target, ignore_errors=True)
        shutil.copytree(run, target, ignore=shutil.ignore_patterns(".lock", "previous.pt"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--replace", action="store_true")
    replace, target = parser.parse_args().replace, STORED / f"format-{FORMAT}"
    if target.exists() and not replace:
        sys.exit(f"{target} exists. Add --replace if its format is unreleased.")
    store(target)
    print(f"Stored {target}.")


if __name__ == "__main__":
    main()
