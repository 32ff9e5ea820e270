"""The durable record. A ledger stores what it is given; the rules live in `operations`."""
