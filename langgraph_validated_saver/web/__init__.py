"""The review page that `validated-saver serve` opens, and the file that `show --html` writes.

Pages are rendered on the server, and have no script. `server` and `guard` need the `web` extra.
"""
