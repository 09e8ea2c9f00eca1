"""Stress detection from wearable signals: a shared LSTM encoder, with a scaler and a forest per user."""
