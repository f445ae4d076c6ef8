"""Between an env's own spaces and the rows that agents see."""
