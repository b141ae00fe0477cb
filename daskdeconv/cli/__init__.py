"""The command line: options to settings, and results to text."""
