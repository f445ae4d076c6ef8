"""From a command line to a checked, typed config, without importing torch."""
