"""The one loop, and the registry that builds its parts."""
