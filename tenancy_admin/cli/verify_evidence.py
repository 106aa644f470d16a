import argparse

SUMMARY = ""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def handle(options: argparse.Namespace) -> int:
    raise NotImplementedError
