"""Code as a user would write it: kernels, and scripts that are timed in a fresh process."""
