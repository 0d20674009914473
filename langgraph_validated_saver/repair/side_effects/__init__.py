"""What a repair must not do twice, and what it changes outside the state.

`evidence` says which recorded tasks acted, and `guard` stops a repair before it repeats or orphans
one of those acts. `tool_replies` answers tool calls from the traces. `held_store` holds writes to
the Store back, and `outside` says whom the other writes affect.

What no trace can say beforehand is read from the captured code: `questions` and `question_code`
for a node that asks and acts, and `in_place` for one that changes its input.
"""
