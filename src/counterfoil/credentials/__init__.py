"""Short-lived credentials for HTTP servers: the header cache, OAuth and the token store."""
