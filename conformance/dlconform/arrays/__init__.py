"""What the suite knows of arrays as such, whichever library or function they come from."""
