def add_monitoring() -> None:
    pass
