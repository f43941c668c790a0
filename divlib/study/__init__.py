"""The papers' experiments: specs, profiles, records, sweeps and claims."""
