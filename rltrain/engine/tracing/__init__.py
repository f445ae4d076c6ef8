"""Recording what a Python function does to tensors, and under which conditions it would do so again."""
