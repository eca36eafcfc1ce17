"""What follows a commit: messages, the alarm and the index.

The store and the bus share no transaction. So a draft sends nothing. It writes down, in the key,
what is to be sent, and whoever next commits that key sends whatever is still written there. A crash
can repeat a message, and cannot lose one.

Two things see to it that a key with work left is committed again. The wake-up for its alarm
is timely. Its rows in the index bring the monitor batch, in case that message is lost.
"""
