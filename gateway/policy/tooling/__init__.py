"""What policy authors and auditors use: check, test, build, explain and re-run."""
