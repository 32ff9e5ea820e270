"""Starting policies for well-known servers. `wrap` writes them out; none applies unseen."""

from collections.abc import Sequence

from counterfoil.recipes import shelf
from counterfoil.recipes.recipe import Preset

__all__ = ["Preset", "preset_for"]


def preset_for(words: Sequence[object]) -> Preset | None:
    """The preset in the recipe for the package that a command line runs."""
    name = shelf.matching([str(word) for word in words])
    return None if name is None else shelf.shipped(name).preset
