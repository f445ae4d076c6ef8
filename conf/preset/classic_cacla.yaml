# @package _global_
# For agent=cacla: the classic settings, in which fewer and fewer steps explore.
agent:
  standardize_td: false
  scale_by: horizon

tuned:
  gaussian: {epsilon_end: 0.2}
