"""The limits that a container or a cluster's job sets on Linux."""

from pathlib import Path

ROOT = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")


def read(*names: str, controller: str = "") -> list[list[int]]:
    """The numbers in these files, for each of this process's groups and their parents that sets a limit.

    Only version 1 has a folder for each controller.
    """
    lines = MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else []
    groups = [Path(line.split(":", 2)[2].lstrip("/")) for line in lines]
    limits = []
    for folder in {Path(), *groups, *(parent for group in groups for parent in group.parents)}:
        files = [ROOT / controller / folder / name for name in names]
        words = [word for file in files if file.exists() for word in file.read_text().split()]
        if words and all(map(str.isdigit, words)):  # no limit reads "max" or -1
            limits.append([int(word) for word in words])
    return limits
