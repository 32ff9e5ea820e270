"""A thin agent loop over the engine. `service` is what a door attaches its clients to."""
