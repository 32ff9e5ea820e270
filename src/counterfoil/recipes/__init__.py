"""Recipes: data files that say how to read a server's replies, and how to look for its effects.

Nothing here calls a server. The engine makes the reads that a recipe asks for, and brings back the
answers. Each module is imported when it is first needed, so that a start does not pay for it.
"""
