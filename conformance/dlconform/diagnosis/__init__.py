"""Says what becomes of a user's own array, why, and what to write instead."""
