"""What every benchmark shares: the device, the clock, the targets, the tables and the files."""
