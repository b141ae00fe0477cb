"""Many slides and cohorts from one configuration file."""
