"""Running users' rules, all or nothing.

A `Draft` is the work that goes into one commit. It gives each transaction to its `Executor`, and
gets a `Verdict` back. An executor runs rules inside an `attempt`: they change the key's state in
memory, through their `Context`, and if any of them raises, all of it is taken back. A pack's
transactions share an attempt for as long as they simply apply: see `streak`.

Nothing here decides what a verdict means for the key's order. And since a draft's commit can always
fail, a rule may run any number of times for the one run that counts.
"""
