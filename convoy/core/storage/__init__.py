"""The records of a key, and the paged maps that hold them.

A key is one partition of the store. Its head row holds what every draft needs, and the roots of two
sorted maps for all that can grow. Every commit rewrites the head on the condition that it is
unchanged, which makes the commit atomic and fences any other writer.

Stored data is for ever. `records` and `messages` define it, and `entries` names it.
"""
