"""Everything between a user's simulator and the collector."""
