"""`fimbria audit`, on results that other programs have stored, transcoded and edited.

| Module | Gives |
|---|---|
| `site` | A node's data folder after three slides, and the frozen one of the first release |
| `changes` | What archives and people do to a result |
| `service` | A QIDO-RS and WADO-RS service that can be told to misbehave |
"""
