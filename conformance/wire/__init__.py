"""The node's protocols, against other programs.

| Module | Gives |
|---|---|
| `certificates` | A small PKI, made with OpenSSL |
| `archive` | A pynetdicom archive that answers as it is told |
| `raw` | A DICOM sender that can stop at any byte |
| `services` | A relay that stalls, a STOW-RS service and a syslog collector |
| `ledger` | What the node holds, to compare with the wire |
| `large` | A command for gigabytes, which CI leaves out |
"""
