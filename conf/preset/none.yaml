# @package _global_
# The agent's general defaults, even where a tuned preset exists.
