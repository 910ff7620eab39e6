"""What `kcache doctor` checks. The detail of each failure names its remedy."""
