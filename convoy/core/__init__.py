"""Every decision that Convoy makes. Nothing here does I/O, or knows of Azure, orders or devices.

`decide` takes one request and one key's state, and changes that state in memory. The runtime then
commits it, and sends what it left to be sent. The work is split among six rooms, each of which may
import only those below it:

    ordering    whose turn it is, and what becomes of a transaction that cannot have it
    execution   running users' rules, all or nothing
    outgoing    what follows a commit: messages, the alarm and the index
    intake      from a producer's message to each key's transactions
    define      what users declare: workflows, lifecycles, ops and fields
    storage     the records of a key, and the paged maps that hold them

The modules beside this one, `decide` apart, are the few words that all rooms share.
"""
