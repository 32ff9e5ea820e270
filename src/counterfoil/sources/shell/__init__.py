"""A client's own shell as a source. The client runs the commands, and its hooks report on them."""
