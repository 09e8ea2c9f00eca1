"""Federated stress detection (Mouhni et al. 2024, doi:10.11591/ijeecs.v36.i2.pp1301-1308)."""
