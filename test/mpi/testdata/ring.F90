! Rank N sends N + 1 numbers to the next and none to itself, and all meet once. BINDING is mpi or mpi_f08.
program ring
  use BINDING
  implicit none
  integer :: rank, ranks, status
  double precision :: sent(8) = 0, received(8)

  call MPI_Init(status)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, status)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, status)
  call MPI_Sendrecv(sent, rank + 1, MPI_DOUBLE_PRECISION, mod(rank + 1, ranks), 0, &
                    received, 8, MPI_DOUBLE_PRECISION, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE, status)
  ! Open MPI carries this out with another counted call.
  call MPI_Sendrecv_replace(sent, 0, MPI_DOUBLE_PRECISION, rank, 1, rank, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE, status)
  call MPI_Barrier(MPI_COMM_WORLD, status)
  call MPI_Finalize(status)
end program
