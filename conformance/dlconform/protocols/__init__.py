"""The protocols by which memory is exchanged. `registry` finds the class in each module here."""
