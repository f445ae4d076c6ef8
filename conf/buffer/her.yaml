# Hindsight replay, for an env whose observations hold achieved_goal and desired_goal.
defaults: [uniform, _self_]

name: her
_target_: rltrain.buffers.Hindsight
relabel: 0.8        # the share of transitions whose goal becomes one that their episode reached
moving: 0.75        # the share of those that is drawn from steps after which the achieved goal still moves
