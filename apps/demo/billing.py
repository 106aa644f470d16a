def add_billing() -> None:
    pass
