"""The wrappers around a user's env: finding them, saving them, and the few that rltrain adds."""
