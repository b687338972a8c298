"""A node with workers, on a real NATS server, and on SeaweedFS or a shared folder.

`servers` starts the broker and the stores, and `pool` the nodes and workers.
`support.faulty_engine` holds a job in mid-run, or gives its network a simulated time.
"""
