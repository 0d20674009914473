"""What a run has used, and whether a graph would still produce it.

What is stored:
    record       what a run has used, kept in each checkpoint
    snapshots    the captures that records refer to; `files` has those of prompt files
    accepted     the decisions of `accept_change`
    labels       a thread's graph, version and metadata

The verdict on one thread:
    evidence     loads all that it needs
    verdict      judges it, with `node_changes` for results and `state` for stored values
    report       the result and its text
    succession   the record that the thread then goes on with

The verdict on all threads, before a deploy:
    surveying    one pass over them, with `graph_identity` for whose they are
    in_advance   what a pipeline cannot know
    survey       the result, as text and as Markdown
"""
