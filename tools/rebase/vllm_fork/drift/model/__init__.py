"""What a name or an expression means in one release."""
