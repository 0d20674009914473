"""What each kind of live object contributes to a capture.

A `Walk` (walk.py) fills one capture. It stands at a `Spot` (spots.py), which is the item being
filled, and reads each object through a `Watch` (watch.py), so that a later run can tell cheaply
that nothing has changed. dispatch.py chooses the module that describes a value:

    functions, frames, following, chosen   the user's code, and what each name in it leads to
    scalars, containers, rendering, bulk   plain data, from one number to millions of items
    classes, schemas, attributes           the user's classes and objects
    langchain, fields, tools, subagents    models, prompts, tools and agents
    factories, graphs                      what `create_agent` closed over; edges and subgraphs
    libraries, names, stand_ins            other libraries' objects, mocks and proxies
    expressions, stamps                    values that differ between processes, or that nodes write
    provenance, constructors, start_up     where a value came from
    environment, credentials               environment variables, and secrets known by value
    computed, unloaded                     names that are computed, and modules not yet imported
"""
