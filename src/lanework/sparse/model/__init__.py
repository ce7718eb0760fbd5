"""The performance model: the time of a product in each format, and the choice of one."""
