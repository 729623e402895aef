from tests.serve.conftest import on_loop, provider

__all__ = ["on_loop", "provider"]
