"""Algebraic multigrid by smoothed aggregation, set up on the device."""
