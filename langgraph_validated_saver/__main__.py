"""`python -m langgraph_validated_saver` is the same as `validated-saver`."""

from .cli.app import main

main()
