"""Run by arm.sh. All is in one process, since the host cannot start an ARM program by itself."""

import platform
import signal

import torch
from checks import main, train_and_resume


def ddpg_on_pendulum() -> None:
    train_and_resume("ddpg", "agent=ddpg env=pendulum", signal.SIGTERM)


def auto_on_cartpole() -> None:
    train_and_resume("auto", "agent=auto env=cartpole", signal.SIGTERM)


if __name__ == "__main__":
    assert platform.machine() == "aarch64"
    print(f"PyTorch {torch.__version__} on {platform.machine()}")
    main(ddpg_on_pendulum, auto_on_cartpole)
