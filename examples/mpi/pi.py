"""srun --ntasks=4 python3 pi.py"""

from mpi4py import MPI


def main(world: MPI.Intracomm) -> None:
    terms = range(world.rank, 1_000_000, world.size)
    pi = world.reduce(sum((-4.0 if k % 2 else 4.0) / (2 * k + 1) for k in terms))
    if world.rank == 0:
        print(f"{world.size} processes: {pi:.5f}")


if __name__ == "__main__":
    main(MPI.COMM_WORLD)
