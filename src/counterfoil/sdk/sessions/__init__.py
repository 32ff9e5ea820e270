"""Sessions from Python: one client of the runtime's protocol, in process or over a wire."""
