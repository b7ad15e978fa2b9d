"""What commands show, as plain JSON data. Its names are a contract with users' scripts."""
