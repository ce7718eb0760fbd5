"""The text in which matrices, tables and graphs are stored. `lanework.sparse.files` reads it."""
