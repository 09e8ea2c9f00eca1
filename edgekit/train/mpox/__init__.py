"""The monkeypox ensemble: a vote of pretrained image networks, for any folder of class folders."""
