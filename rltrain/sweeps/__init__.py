"""Many runs from one command.

`plan` checks every job and writes the sweep's folder, and `resume` prepares one that exists. `run` gives each
waiting job a `worker` process, here or through `cluster`, while `search` adds jobs from its `study`
and `display` shows them.
"""
