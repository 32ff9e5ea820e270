"""The host's say: hooks, questions for its user, and sign-ins.

Whatever is asked ends exactly once: by an answer, an abort, the host's leaving or a deadline.
"""
