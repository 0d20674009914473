"""Which schema holds our tables, and what migrating them takes on PostgreSQL."""

from __future__ import annotations

from ...errors import UsageError
from ..backend import Transaction
from ..schema import VERSION
from ..versioning import migrate

# The key of the advisory lock for migrations. Release 0.1 creates its tables under it too.
_MIGRATION_LOCK = 0x76735F736574
_DEFAULT_PATH = '"$user", public'
# The start of the comment on vs_schema.
_CREATED_UNDER = "Created under search_path "


def checked_schema(schema: object) -> str | None:
    """The user's `schema=`. Raises `UsageError` for one that cannot name a schema."""
    if schema is None:
        return None
    if isinstance(schema, str) and schema.isprintable() and 0 < len(schema.encode()) < 64:
        return schema
    raise UsageError("schema= takes a printable name of 1 to 63 bytes. Choose another name.")


def quoted(name: str) -> str:
    """A name as an SQL identifier."""
    return '"' + name.replace('"', '""') + '"'


def find_home(tx: Transaction) -> tuple[str | None, str]:
    """The schema that has or is to get our tables, if there is one, and the search path.

    It is the first on the path, unless that has no tables and a later one has some that were
    created under this same path: then the first has appeared since. A tenant's path, such as
    "north, public", is another path, and so never leads to the tables in public.
    """
    path = tx.soon("SELECT current_setting('search_path'), current_schema()::text")
    homes = tx.rows(
        "SELECT n.nspname::text, obj_description(c.oid, 'pg_class') "
        "FROM unnest(current_schemas(false)) WITH ORDINALITY AS path (name, place) "
        "JOIN pg_namespace n ON n.nspname = path.name "
        "JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = 'vs_schema' "
        "WHERE path.place = 1 OR has_table_privilege(c.oid, 'SELECT') ORDER BY path.place"
    )
    search_path, first = path()[0]
    for schema, comment in homes:
        created_under = (comment or _DEFAULT_PATH).removeprefix(_CREATED_UNDER)
        if schema == first or created_under.replace(" ", "") == search_path.replace(" ", ""):
            return schema, search_path
    return first, search_path


def migrate_postgres(
    tx: Transaction, location: str, schema: str | None, search_path: str | None
) -> None:
    """Create or migrate the tables.

    Args:
        schema: The schema that the user named, which is created if it is missing.
        search_path: The path that led to the tables, if they named none.
    """
    tx.run("SELECT set_config('statement_timeout', '0', true)")
    tx.rows("SELECT pg_advisory_xact_lock(?)", (_MIGRATION_LOCK,))
    if schema and not tx.rows("SELECT 1 FROM pg_namespace WHERE nspname = ?", (schema,)):
        tx.run(f"CREATE SCHEMA {quoted(schema)}")
    before = _relations(tx)
    version = migrate(tx, location)
    if version == VERSION:
        return
    if search_path is not None:
        comment = tx.rows("SELECT quote_literal(?::text)", (_CREATED_UNDER + search_path,))[0][0]
        tx.run(f"COMMENT ON TABLE vs_schema IS {comment}")
    if version:
        for identifier, name in _relations(tx).items():
            if identifier not in before:
                _share_like_checkpoints(tx, name)


def _relations(tx: Transaction) -> dict[int, str]:
    """The names of our tables and views, by their ids."""
    return dict(
        tx.rows(
            "SELECT c.oid::bigint, c.relname::text FROM pg_class c "
            "JOIN pg_namespace n ON n.oid = c.relnamespace WHERE n.nspname = current_schema() "
            "AND c.relkind IN ('r', 'v') AND left(c.relname, 3) = 'vs_'"
        )
    )


def _share_like_checkpoints(tx: Transaction, table: str) -> None:
    """Give a new table the owner and grants of `vs_checkpoints`, so that every role works on."""
    checkpoints = "WHERE c.oid = 'vs_checkpoints'::regclass"
    owners, grants = tx.together(
        [
            (f"SELECT relowner::regrole::text FROM pg_class c {checkpoints}", ()),
            (
                "SELECT a.privilege_type, "
                "CASE a.grantee WHEN 0 THEN 'PUBLIC' ELSE a.grantee::regrole::text END "
                f"FROM pg_class c, aclexplode(c.relacl) a {checkpoints}",
                (),
            ),
        ]
    )
    tx.run(f"ALTER TABLE {table} OWNER TO {owners[0][0]}")
    for privilege, role in grants:
        tx.run(f"GRANT {privilege} ON {table} TO {role}")
