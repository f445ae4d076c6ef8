"""Plain findings on a finished run: `measure` plays a few more episodes, and `findings` reads the numbers."""
