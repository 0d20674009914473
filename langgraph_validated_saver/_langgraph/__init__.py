"""Everything that depends on LangGraph's internals, behind typed functions.

No other part of the package imports a private name of LangGraph's. `manifest.toml` lists all
that are used here, and they are checked before any of these modules is loaded.
"""

from . import manifest

manifest.check()
