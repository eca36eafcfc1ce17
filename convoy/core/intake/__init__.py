"""From a producer's message to each key's transactions, in order.

A `Source` unpacks a message, and the ledger is the built-in one. It never raises and never drops
anything. Whatever names a key goes to that key, flaws and all, so that it can hold what follows it.
Whatever names none is kept as unreadable.

A message may be unpacked any number of times, and must give the same ids each time. That is what
makes forwarding safe to repeat. Ops' fields are not validated here, as the code that applies a
transaction may be newer than the code that forwards it.
"""
