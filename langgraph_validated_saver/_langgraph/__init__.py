"""Everything that depends on LangGraph's internals. Contract tests pin each assumption."""
