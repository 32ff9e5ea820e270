"""One module per agent framework. Each has `as_tools`, and needs the extra of its name."""
