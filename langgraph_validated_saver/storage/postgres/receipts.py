"""Finding out whether a commit went through, after its reply was lost.

Each write transaction puts a serial number, its receipt, in a row of `vs_commits` that nothing else
uses meanwhile. After a lost connection the row says which attempt committed, if any did. Unlike
`pg_xact_status`, that stays true after a crash or a failover, when transaction ids are used again.

The lost attempt may still be on its way to the server. So a row only takes a number that is higher
than the one it has, and whoever finds that an attempt has not committed raises the number.

A row serves one transaction after another, so the table stays small.
"""

from __future__ import annotations

import os
import secrets
import time
from collections.abc import Collection
from dataclasses import dataclass

from ..backend import Transaction

# A row's key is the server's time in seconds, and then this many random bits.
_RANDOM_BITS = 30
_REUSE_SECONDS = 600
# Far longer than a row is reused and then asked about.
_KEEP_SECONDS = 3600

_UPSERT = "INSERT INTO vs_commits (slot, serial) VALUES (?, ?) ON CONFLICT (slot) DO UPDATE SET "
# Otherwise it is NULL, which the column refuses.
_ONLY_HIGHER = "serial = CASE WHEN excluded.serial > vs_commits.serial THEN excluded.serial END"


@dataclass
class ReceiptRow:
    """One row of `vs_commits`."""

    key: int
    serial: int = 0

    def write_receipt(self, tx: Transaction) -> int:
        """Give the transaction the next serial number. This also locks the row until it ends."""
        self.serial += 1
        tx.run(_UPSERT + _ONLY_HIGHER, (self.key, self.serial))
        if self.serial == 1:
            oldest = self.key - (_KEEP_SECONDS << _RANDOM_BITS)
            tx.run(
                "DELETE FROM vs_commits WHERE slot IN "
                "(SELECT slot FROM vs_commits WHERE slot < ? FOR UPDATE SKIP LOCKED)",
                (oldest,),
            )
        return self.serial

    def settle(self, tx: Transaction, receipts: Collection[int]) -> int | None:
        """Which of these receipts was committed. If none was, none can be once `tx` commits.

        It waits for an attempt that the server is still at.
        """
        rows = tx.rows(_UPSERT + "serial = vs_commits.serial RETURNING serial", (self.key, 0))
        if rows[0][0] in receipts:
            return int(rows[0][0])
        self.write_receipt(tx)
        return None


class ReceiptRows:
    """The rows that this process has made and is not using now."""

    def __init__(self, server_microseconds: int) -> None:
        self._server_seconds_ahead = server_microseconds / 1e6 - time.time()
        self._free: list[ReceiptRow] = []
        self._pid = os.getpid()

    def take(self) -> ReceiptRow:
        """A row for one transaction and its further attempts."""
        if self._pid != os.getpid():  # The parent of a fork goes on using its rows.
            self._free, self._pid = [], os.getpid()
        now = int(time.time() + self._server_seconds_ahead)
        while True:
            try:
                row = self._free.pop()
            except IndexError:
                return ReceiptRow(now << _RANDOM_BITS | secrets.randbits(_RANDOM_BITS))
            if now - (row.key >> _RANDOM_BITS) < _REUSE_SECONDS:
                return row

    def put_back(self, row: ReceiptRow) -> None:
        """Free a row, once its transaction is known to have ended."""
        self._free.append(row)
