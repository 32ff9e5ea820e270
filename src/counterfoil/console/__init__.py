"""Door: a local web page for the operations that need a person."""
