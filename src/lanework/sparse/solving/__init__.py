"""`solve` and `Solver`: the choice of a method, the fallbacks, and the verdict."""
