"""The gateway over streamable HTTP. Imported only for `--http`."""
