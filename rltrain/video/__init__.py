"""Pictures of a policy at play."""
