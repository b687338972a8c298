"""The node under faults.

| Module | Gives |
|---|---|
| `harness` | A node to configure, start, stop, kill and ask |
| `pacs` | A sender, and an archive that can be told to misbehave, on pynetdicom |
| `samples` | Slides and a bundle so small that an analysis takes milliseconds |
| `stress` | Kills at seeded moments, and many slides; also a command for the long runs |
"""
