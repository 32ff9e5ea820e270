"""Instruments for testing tool calls under faults.

The public names are listed in `__init__.pyi`, and each is imported when it is first used.
From the bottom up:

- `journal` and `barriers` order events across processes.
- `desk` and `proxy` are the destination and the faults, and `tap` is what the proxy sees.
- `links`, `client`, `launch` and `gateway` are the caller. `told` reads what it hears.
- `evidence` checks one call, and `plugin` offers all of the above to pytest.
- `trial` and `scenarios` play faults out. `audit` counts the results and `story` tells them.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
