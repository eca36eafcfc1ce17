"""Whose turn it is, and what becomes of a transaction that cannot have it.

A broker keeps order only by keeping a message locked, which cannot last. So Convoy takes every
message off the broker at once, and keeps the order in the key. A transaction goes this way:

    arrival      tells news from repeats, corrections and conflicts
    turns        gives it its turn at once or, behind others, when they have had theirs
    line         is where it waits meanwhile, at a position that `sequence` has a say in
    holds        says why the front of the line cannot go, and when to try again
    settlement   writes its final outcome

`expiry` and `crashes` are two more reasons for a turn to go otherwise. `corrections` and `actions`
are how producers and operators step in. `damage` stops all of it for a key that has lost a page.
`window` orders the line by a field instead, with `ranked` and `rewinds`.

Three things are true after every draft: an id has had at most one turn that took effect; a key is
held only for the transaction at the front of its line; and whatever has left the line is in the
history.
"""
