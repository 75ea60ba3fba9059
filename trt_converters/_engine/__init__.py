"""Building and running engines."""
