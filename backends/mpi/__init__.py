"""Moves arrays between the processes of a job: over MPI, and over NCCL for those on a GPU."""
