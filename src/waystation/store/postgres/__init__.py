"""A receiver's store in PostgreSQL, which any number of receivers and commands share."""
