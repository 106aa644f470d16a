def add_duties() -> None:
    pass
