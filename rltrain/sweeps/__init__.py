"""Many runs from one command.

`plan` checks every job and writes the sweep's folder. `watch` shows what the folder says, while a `driver`
process has Hydra's launcher hand each `Task` to a worker, which trains in a process of its own.
"""
