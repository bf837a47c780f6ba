"""Runs several processes as one gateway.

The supervisor has the control plane: it polls, verifies, decides what the local cache keeps, and
serves the admin and HTTP ports. Workers answer clients. They read the cache from shared memory,
mirror the supervisor's table of models, and call it for whatever must happen once.

    the supervisor's side    pool, launch, handoff, memory, changes, supervisor_service
    a worker's side          worker, worker_service, link, mirror, local_cache, remote_control,
                             remote_store
    what passes between      channel, calls, state, reports, offers
"""
