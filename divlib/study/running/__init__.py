"""From specs to records: one run, a sweep, or a Slurm array."""
