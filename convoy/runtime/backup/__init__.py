"""Backing the table up, restoring it, and verifying it.

    table       what each partition holds, and so whether it is copied
    key_copy    the rows of one key
    capture     such a copy as it stood at one commit, read while the key is written
    cut         which keys to copy again, so that sends are whole
    archive     the file
    saving, restoring, verifying     the three commands
    writing, waking                  the phases of a restore
    transfers   sends between keys that were copied at different moments

Rows are copied byte for byte, in whichever format they have. All that has to be understood of a key
is which rows belong to its head.
"""
