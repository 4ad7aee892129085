! examples/adapt_sensor.c in Fortran.
program adapt_sensor
  use, intrinsic :: iso_c_binding
  implicit none

  interface
    integer(c_size_t) function sensor_memory_bytes() bind(c)
      import
    end function
    subroutine sensor_init(memory) bind(c)
      import
      integer(c_int64_t) :: memory(*)
    end subroutine
    integer(c_int) function sensor_predict(memory, x, guess) bind(c)
      import
      integer(c_int64_t) :: memory(*)
      real(c_float) :: x(2), guess
    end function
    integer(c_int) function sensor_learn(memory, x, truth, loss) bind(c)
      import
      integer(c_int64_t) :: memory(*)
      real(c_float) :: x(2), truth, loss
    end function
  end interface

  integer, parameter :: steps = 4000
  integer(c_int64_t), allocatable :: frozen(:), adapted(:)
  integer(c_int64_t) :: random = 1
  real(c_float) :: x(2), guesses(2), errors(2) = 0, age, truth, loss
  integer :: step, i

  allocate (frozen(sensor_memory_bytes() / 8), adapted(sensor_memory_bytes() / 8))
  call sensor_init(frozen)
  call sensor_init(adapted)
  do step = 0, steps - 1
    do i = 1, 2
      random = modulo(random * 1664525 + 1013904223, 2_c_int64_t**32)
      x(i) = real(random / 256) / 8388608 - 1
    end do
    age = real(step) / steps
    truth = (1 + age / 2) * x(1) + 0.5 * x(1) * x(1) - 0.3 * x(1) * x(2) + 0.2 * age
    if (sensor_predict(frozen, x, guesses(1)) /= 0) error stop
    if (sensor_predict(adapted, x, guesses(2)) /= 0) error stop
    errors = errors + (guesses - truth)**2 / steps
    if (modulo(step, 2) /= 0) cycle
    if (sensor_learn(adapted, x, truth, loss) /= 0) error stop
  end do
  print '(a, f6.4, a, f6.4)', 'mean squared error: frozen ', errors(1), ', adapted ', errors(2)
end program
