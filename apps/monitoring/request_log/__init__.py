"""The raw records, for the few who may see them. Every look is audited."""
