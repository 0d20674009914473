"""The rules by which two spellings of one function become the same tree.

Each rule's docstring says what it equates, and under what condition. A rule is applied to both
sides of a comparison, and nothing that it makes is stored, so any release may add or change one.
docs/architecture.md says how, under "Add a comparison rule".
"""

from . import branches, calls, prose, reports, retries, settings, spelling, variables

# Raise this with a change that gives an unedited app other digests. Snapshot files name it.
RULES_VERSION = 2

RULES = (
    # What is written for readers
    prose.docstrings,
    prose.signatures,
    prose.annotated_variables,
    prose.casts,
    prose.imports,
    # Logging, and what is left over once it has gone
    reports.log_lines,
    reports.empty_helpers,
    reports.own_loggers,
    reports.spans,
    reports.logger_attributes,
    reports.unused_values,
    reports.unread_variables,
    reports.unread_counters,
    reports.empty_branches,
    reports.unread_index,
    reports.empty_loops,
    reports.unread_error,
    reports.idle_handlers,
    # Arguments
    calls.spread_keywords,
    calls.helper_arguments,
    calls.unread_arguments,
    calls.first_argument,
    calls.model_settings,
    calls.message_roles,
    calls.prompt_constructor,
    calls.awaited_runnables,
    calls.keyword_order,
    # Timeouts, retries, hosts and credentials
    settings.library_settings,
    settings.named_settings,
    settings.tables_of_settings,
    settings.tuners,
    settings.seeds,
    settings.tracing_config,
    settings.runnable_wrappers,
    retries.retry_loops,
    # Expressions
    spelling.negations,
    spelling.membership,
    spelling.set_order,
    spelling.dict_keys,
    spelling.looped_displays,
    spelling.slice_from_zero,
    spelling.default_arguments,
    spelling.type_unions,
    spelling.container_calls,
    spelling.consumed_lists,
    spelling.joined_lists,
    spelling.joined_texts,
    spelling.format_calls,
    spelling.text_pieces,
    # Variables
    variables.fixed_values,
    variables.temporaries,
    # Branches and loops
    branches.else_after_leaving,
    branches.conditional_assignment,
    branches.positive_test,
    branches.nested_ifs,
    branches.nested_conditions,
    branches.conditional_return,
    branches.returned_condition,
    branches.guard_clauses,
    branches.positive_guard,
    branches.filling_loops,
)
