"""SQLite and PostgreSQL: transactions, migrations and moving between the two."""
