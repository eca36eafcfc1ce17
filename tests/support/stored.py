"""The engine's own tests look behind a `Harness`'s views, at what is stored."""


def stored(app, key="A"):
    return app._state(key)


def stored_history(app, key="A"):
    return [entry for _, entry in app._all(stored(app, key).history())]
