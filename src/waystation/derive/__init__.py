"""What is concluded from records, and concluded again when late ones come."""
