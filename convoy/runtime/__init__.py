"""The shell around the core: load, decide, commit, send. Start with `engine`, then `consumer`.

Entrances         engine (triggers), client (web requests), admin (operators)
Taking in         forwarder, unreadables, dead_letters, backlogs, sources/
Reaching a key    routing, routes, bundling, gatherer, prefix
Running a key     consumer, repository, cache, checkpoints, quarantine, threads
Sharing a lane    lanes, sidings, wake_ups
Sending out       courier, carpool, http, bulkheads
Waiting, limits   patience, deadline, memory, leases, pauses
Looking after it  monitor, retiming, listing, roll, logbook, telemetry, backup/
"""
