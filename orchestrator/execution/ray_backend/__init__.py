"""The Ray Tune backend, and the only package that imports Ray.

    driver (RayBackend) <-> scheduler process (Tune) <-> actors (TrialActor)

Ray runs in a child process, the scheduler. That isolates its environment variables, signal handlers and output from
the caller, and lets it shut down cleanly even if the driver is killed. The driver never imports Ray, and the scheduler
never imports torch.
"""
