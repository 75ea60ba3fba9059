"""Rules for If and Loop."""
