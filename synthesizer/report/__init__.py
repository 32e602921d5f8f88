"""What a compile writes for people and for tools."""
