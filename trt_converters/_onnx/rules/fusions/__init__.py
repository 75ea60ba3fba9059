"""Rules that replace a pattern of several nodes."""
