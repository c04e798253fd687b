"""Modules that are loaded at their first use, so that a program pays only for what it does."""

import importlib


class Deferred:
    """Stands for a module. importlib's LazyLoader is not safe with threads before Python 3.12."""

    def __init__(self, name: str) -> None:
        self.__name = name

    def __getattr__(self, attribute: str) -> object:
        return getattr(importlib.import_module(self.__name), attribute)
