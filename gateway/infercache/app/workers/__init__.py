"""Several processes as one gateway.

The supervisor does what must happen once: it polls, verifies, decides what the local cache keeps,
and serves the admin and HTTP ports. Workers answer clients. They read the cache from shared memory,
mirror the supervisor's table of models, and ask it for whatever else they need.

    the supervisor's side    pool, launch, handoffs, desk, memory
    a worker's side          worker, link, mirror, local_cache, proxies
    what passes between      channel, state, reports, offers
"""
