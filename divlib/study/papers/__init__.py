"""What the papers did and claim: rows, experiments, claims and profiles."""
