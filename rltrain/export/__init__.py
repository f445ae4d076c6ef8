"""A trained policy as a file that needs no rltrain."""
