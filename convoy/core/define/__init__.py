"""What users declare, checked as it is declared.

A `Workflow` is a queue, some lifecycles and some ops. A `Lifecycle` is a table of states, which
holds no entity and runs nothing. An `Op` is a pydantic model of a transaction's fields.

Transactions and entities are stored as JSON, and are read through these declarations each time
that they are used. So new code takes effect on whatever already waits, and nothing in the store
depends on a class.
"""
