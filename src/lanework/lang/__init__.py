"""The names that a kernel may call, and the errors. Nothing here compiles or runs a kernel."""
