"""The two halves of the Flower app, which live in the installed edgekit."""

from edgekit.train.stress.flower_app import client_app, server_app

__all__ = ["client_app", "server_app"]
