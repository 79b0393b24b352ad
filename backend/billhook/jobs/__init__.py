"""The job queue, its scheduler, and the subprocesses and workers that run the jobs."""
