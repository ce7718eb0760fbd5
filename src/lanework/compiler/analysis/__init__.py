"""Facts about a program, which passes and back ends read. Nothing here changes it."""
