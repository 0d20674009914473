"""The review page that `validated-saver serve` opens, and the file that `show --html` writes.

Pages are rendered on the server, and have no script. `server` and `guard` need the `web` extra.

A request passes `guard` and reaches a route of `server`. One that only reads is answered by
`pages`. One that runs or changes something is an `actions` method, which goes on in the background
as one of the `jobs`. Either gives a `Page`, which `rendering` turns into HTML. `forms` and
`editing` read what was typed, and `diffs`, `diagram` and `layout` draw what changed.
"""
