"""Back ends: from a lowered program to source text."""
