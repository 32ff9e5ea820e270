"""The rules: what evidence means and what to do next. No I/O and no clock."""
