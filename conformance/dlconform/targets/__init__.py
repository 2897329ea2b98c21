"""The kinds of target. Each has a `Target` for workers, and a `TargetKind` for the supervisor."""
