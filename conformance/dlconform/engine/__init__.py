"""The supervisor: plans cells, runs their cases in workers and judges what comes back."""
