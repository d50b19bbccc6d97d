! mpif90 -o pi pi.f90 && srun --ntasks=4 ./pi
program leibniz
  use mpi
  implicit none
  integer :: rank, ranks, k, status
  double precision :: share = 0, pi

  call MPI_Init(status)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, status)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, status)
  do k = rank, 3999999, ranks
    share = share + merge(-4d0, 4d0, mod(k, 2) == 1) / (2 * k + 1)
  end do
  call MPI_Reduce(share, pi, 1, MPI_DOUBLE_PRECISION, MPI_SUM, 0, MPI_COMM_WORLD, status)
  if (rank == 0) print '(i0, " processes: ", f7.5)', ranks, pi
  call MPI_Finalize(status)
end program
