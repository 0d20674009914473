"""Runs a command with PG_URL set to a superuser's URL on a PostgreSQL server of its own."""

import os
import subprocess
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.support.postgres import PostgresServer, postgres_binaries

with PostgresServer(postgres_binaries()) as server:
    status = subprocess.call(sys.argv[1:], env={**os.environ, "PG_URL": server.url()})
sys.exit(status)
