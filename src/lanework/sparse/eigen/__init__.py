"""The principal eigenvector."""
