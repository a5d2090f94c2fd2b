"""The gap report as one HTML page that loads nothing else."""
