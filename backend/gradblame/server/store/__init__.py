"""Everything that the service remembers, in SQLite or PostgreSQL. All the SQL is here."""
