"""Other libraries at the same jobs, each in its fastest reasonable form."""
