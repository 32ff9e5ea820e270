"""The Python door. Its public names are exported by `counterfoil` itself."""
