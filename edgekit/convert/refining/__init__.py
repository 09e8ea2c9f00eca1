"""Rescue int8: rework a float .tflite network so that quantizing it costs fewer answers."""
