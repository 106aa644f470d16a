"""The built-in gateway's HTTP side. Only this package imports aiohttp."""
