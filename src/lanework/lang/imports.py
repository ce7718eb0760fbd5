"""Packages that load each of their public names when it is first used."""


class _Everything:
    def __contains__(self, module: str) -> bool:
        return True


EVERYTHING = _Everything()
"""As a module's ``__lazy_modules__``, this makes its later imports lazy (PEP 810)."""
