"""Plans for indexed reads and updates."""
