"""The supervisor: it plans tests, runs their cases in workers, and judges what comes back."""
